# KnowledgeNet with no KB: each relation has only a model-written template.
data_dir: ../../../shared/data
corpus: knowledgenet/corpus.jsonl.gz
relations:
  ceo: {template: "{tail} is the CEO of {head}."}
  child_of: {template: "{head} is a child of {tail}."}
  date_founded: {template: "{head} was founded in {tail}."}
  date_of_birth: {template: "{head} was born in {tail}."}
  date_of_death: {template: "{head} died in {tail}."}
  educated_at: {template: "{head} studied at {tail}."}
  employee_or_member_of: {template: "{head} works for {tail}."}
  founded_by: {template: "{head} was founded by {tail}."}
  headquarters: {template: "{head} is headquartered in {tail}."}
  nationality: {template: "{head}'s nationality is {tail}."}
  place_of_birth: {template: "{head} was born in {tail}."}
  place_of_residence: {template: "{head} lives in {tail}."}
  political_affiliation: {template: "{head} belongs to the political party {tail}."}
  spouse: {template: "{head} is married to {tail}."}
  subsidiary_of: {template: "{head} is a subsidiary of {tail}."}
