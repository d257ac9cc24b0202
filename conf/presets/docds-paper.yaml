# DocDS as published (Yan et al., sections 3 to 5 and Table 2). The questions are model-written.
join: false
new_tails: []
documents:
  max_tokens: 300
  max_sentences: 15
  order: length
reader:
  mode: per_question
  features: paper
  encoder: google-bert/bert-base-uncased
  epochs: 2  # The paper does not say.
  learning_rate: 3.0e-5
  new_learning_rate: 3.0e-5
  batch_size: 32
  batch_tokens: 12288  # 32 passes of 384 tokens.
  dropout: 0.1
  max_documents_per_head: null
  validation_share: 0.2
  loss: {margin_weight: 0.1, risk_exponent: 2, span_weight_gradient: true, confidence_weight: 0}
  questions:
    /base/locations/countries/states_provinces_within: Which state or province lies within [Entity]?
    /broadcast/content/location: Where is [Entity] broadcast?
    /broadcast/producer/location: Where is the broadcaster [Entity] based?
    /business/business_location/parent_company: Which company does the site [Entity] belong to?
    /business/company/advisors: Who advises [Entity]?
    /business/company/founders: Who founded [Entity]?
    /business/company/industry: Which industry is [Entity] in?
    /business/company/locations: Where does [Entity] have premises?
    /business/company/major_shareholders: Who holds a large stake in [Entity]?
    /business/company/place_founded: Where was [Entity] founded?
    /business/company_advisor/companies_advised: Which company does [Entity] advise?
    /business/company_shareholder/major_shareholder_of: Which company does [Entity] hold a large stake in?
    /business/person/company: Which company does [Entity] work for?
    /business/shopping_center/owner: Who owns the shopping center [Entity]?
    /business/shopping_center_owner/shopping_centers_owned: Which shopping center does [Entity] own?
    /film/film/featured_film_locations: Where is the film [Entity] set?
    /film/film_festival/location: Where is the festival [Entity] held?
    /film/film_location/featured_in_films: Which film is set in [Entity]?
    /location/administrative_division/country: Which country is [Entity] a division of?
    /location/br_state/capital: Which city is the capital of the Brazilian state [Entity]?
    /location/cn_province/capital: Which city is the capital of the Chinese province [Entity]?
    /location/country/administrative_divisions: Which division does the country [Entity] have?
    /location/country/capital: Which city is the capital of the country [Entity]?
    /location/country/languages_spoken: What language do the people of [Entity] speak?
    /location/de_state/capital: Which city is the capital of the German state [Entity]?
    /location/fr_region/capital: Which city is the capital of the French region [Entity]?
    /location/in_state/administrative_capital: Where does the government of the Indian state [Entity] sit?
    /location/in_state/judicial_capital: Where does the high court of the Indian state [Entity] sit?
    /location/in_state/legislative_capital: Where does the legislature of the Indian state [Entity] sit?
    /location/it_region/capital: Which city is the capital of the Italian region [Entity]?
    /location/jp_prefecture/capital: Which city is the capital of the Japanese prefecture [Entity]?
    /location/location/contains: Which place lies within [Entity]?
    /location/mx_state/capital: Which city is the capital of the Mexican state [Entity]?
    /location/neighborhood/neighborhood_of: Where is [Entity] a neighborhood?
    /location/province/capital: Which city is the capital of the province [Entity]?
    /location/us_county/county_seat: Which town is the seat of the county [Entity]?
    /location/us_state/capital: Which city is the capital of the US state [Entity]?
    /people/deceased_person/place_of_burial: Where is [Entity] buried?
    /people/deceased_person/place_of_death: Where did [Entity] die?
    /people/ethnicity/geographic_distribution: Where do the [Entity] people live?
    /people/ethnicity/included_in_group: Which wider group do the [Entity] people belong to?
    /people/ethnicity/includes_groups: Which group is part of the [Entity] people?
    /people/ethnicity/people: Who is one of the [Entity] people?
    /people/family/country: Which country is the [Entity] family from?
    /people/family/members: Who belongs to the [Entity] family?
    /people/person/children: Who is a son or daughter of [Entity]?
    /people/person/ethnicity: Which ethnic group does [Entity] belong to?
    /people/person/nationality: Which country is [Entity] a citizen of?
    /people/person/place_lived: Where has [Entity] lived?
    /people/person/place_of_birth: What is the birthplace of [Entity]?
    /people/person/profession: What does [Entity] do for a living?
    /people/person/religion: Which religion does [Entity] follow?
    /people/place_of_interment/interred_here: Who is buried at [Entity]?
    /people/profession/people_with_this_profession: Who works as a [Entity]?
    /sports/sports_team/location: Where does the team [Entity] play at home?
    /sports/sports_team_location/teams: Which team plays at home in [Entity]?
    /time/event/locations: Where did [Entity] take place?
