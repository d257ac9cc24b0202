"""The false-positive rate of the ablation baseline on sentences with unrelated entities.

The sentences are model-written. Each mention uses the id, and therefore the type, of a KB entity.
"""

import re

import factmill
from benchmarks.bench import Bench
from benchmarks.docds_ablations import create_baseline_pipeline

SENTENCES = """
[Maria Keller|PER] once changed trains in [Lyon|LOC].
[Tom Abbott|PER] has never set foot in [Canada|LOC].
A postcard of [Lisbon|LOC] hung on the wall behind [Ines Varga|PER].
[Pavel Dorn|PER] mispronounced [Edinburgh|LOC] during the quiz.
[Lucy Amadi|PER] cancelled her holiday in [Greece|LOC].
The flight carrying [Henrik Soll|PER] was diverted to [Dublin|LOC].
[Ravi Menon|PER] read a newspaper article about floods in [Peru|LOC].
[Anna Roth|PER] dreamt of seeing [Tokyo|LOC] one day.
[Carl Meyer|PER] was often mistaken for [David Lang|PER].
[Nora Quinn|PER] sat two rows behind [Felix Brandt|PER] at the concert.
[Omar Haddad|PER] finished fourth, just ahead of [Peter Novak|PER].
[Julia Stone|PER] and [Mark Ellis|PER] never met.
A letter meant for [Sara Lind|PER] was delivered to [Hugo Marin|PER] by mistake.
[Elena Petrova|PER] asked [John Marsh|PER] for directions.
[Paul Richter|PER] walked past the offices of [Siemens|ORG] every morning.
[Grace Lowe|PER] complained to [British Airways|ORG] about a lost suitcase.
[Ivan Sokol|PER] was turned down by [Harvard University|ORG].
[Mia Torres|PER] watched [Real Madrid|ORG] lose on television.
[Adam Birch|PER] criticised the [Labour Party|ORG] in a letter to the editor.
[Leo Fontaine|PER] bought a second-hand printer made by [Canon|ORG].
[Nokia|ORG] decided against opening a factory in [Brazil|LOC].
A lorry belonging to [Danone|ORG] broke down near [Krakow|LOC].
[Boeing|ORG] was not invited to the trade fair in [Nairobi|LOC].
Rain in [Madrid|LOC] delayed a parcel sent through [FedEx|ORG].
Shares in [Toyota|ORG] rose on the day that those of [Unilever|ORG] fell.
[Reuters|ORG] reported a strike at [Renault|ORG].
The logo of [Lindt|ORG] looks nothing like that of [Shell|ORG].
[Yale University|ORG] and [Ajax|ORG] both appear in the crossword.
It was warmer in [Oslo|LOC] than in [Rome|LOC] that week.
[Chile|LOC] is much longer than [Portugal|LOC].
The parcel went to [Vienna|LOC] instead of [Australia|LOC].
Tourists often confuse [Slovakia|LOC] with [Slovenia|LOC].
[Boston|LOC] is thousands of miles from [India|LOC].
[Clara Wells|PER] fell asleep during [Casablanca|MISC].
[Sam Ortiz|PER] left his copy of [Moby-Dick|MISC] on the bus.
[Vera Kuhn|PER] could not remember the words to [Yesterday|MISC].
[Tim Walsh|PER] found a coin dated [1887|TIME] in his garden.
[Rosa Diaz|PER] wrongly guessed that the bridge dated from [1920|TIME].
[Alan Frost|PER] failed his first test in [Italian|MISC].
A poster of [Star Wars|MISC] was stolen from a cafe in [Prague|LOC].
""".strip().splitlines()
_MENTION = re.compile(r"\[([^|]+)\|(\w+)\]")


def build_page(sentence: str, ids_by_type: dict[str, list[str]]) -> dict[str, object]:
    text, mentions = _MENTION.sub(r"\1", sentence), []
    for i, (name, entity_type) in enumerate(_MENTION.findall(sentence)):
        start = text.index(name)
        mentions.append(
            {"start": start, "end": start + len(name), "entity": ids_by_type[entity_type][i]}
        )
    return {"text": text, "mentions": mentions}


def run_benchmark(bench: Bench) -> None:
    pipeline = create_baseline_pipeline(bench)
    pipeline.run_stages(pipeline.list_required_stages("merge_facts"))
    ids_by_type: dict[str, list[str]] = {}
    for entity in pipeline.store.read_table("entities").sort_by("id").to_pylist():
        ids_by_type.setdefault("|".join(entity["types"]), []).append(entity["id"])
    facts = factmill.Model(pipeline).extract(
        [build_page(sentence, ids_by_type) for sentence in SENTENCES]
    )
    for fact in facts.to_pylist():
        print("{confidence:.2f} {relation}: {tail_text} in {sentence}".format(**fact))
    print(f"{len(facts['page'].unique())} of {len(SENTENCES)} sentences yield a fact")
