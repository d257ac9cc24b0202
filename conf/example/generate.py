"""Generate the bundled example: synthetic companies, described with model-written templates.

Run `python conf/example/generate.py` to regenerate the data files in this directory. Every person,
company and town is fictional.
"""

import itertools
import json
import random
from collections.abc import Iterable, Sequence
from pathlib import Path

COMPANY_PREFIXES = (
    "Alder Brindle Corvid Dunmore Eskett Fallow Garnock Hollin Ivel Jessop Kestrel Larkin"
)
COMPANY_SUFFIXES = "Works Foundry Supply Goods Mills Trading Crafts Industries"
FIRST_NAMES = "Ada Bram Cleo Dario Edda Farid Greta Hugo Imke Jonas Kaori Lucan Mirela Noor"
SURNAMES = "Abara Benning Castell Dragan Ekdahl Fenwick Galvez Haldane Iwasa Jurek Kovac"
TOWN_PREFIXES = "Ash Brack Cold Dray Elm Fox Grey Har"
TOWN_SUFFIXES = "mouth bury wick stead"
PRODUCTS = (
    "kettles,lanterns,bicycles,umbrellas,clocks,garden tools,door handles,camping stoves,"
    "rain boots,teapots,sewing machines,ladders,picture frames,fishing rods,wheelbarrows,"
    "desk lamps,suitcases,violins,padlocks,saucepans,toy trains,compasses,bookshelves,hammocks,"
    "kitchen scales,sledges,fountain pens,telescopes,canoes,birdcages"
)
MATERIALS = (
    "copper,oak,brass,wool,recycled steel,cork,bamboo,leather,tin,glass,rubber,linen,walnut,clay,"
    "cast iron,canvas,birch plywood,aluminium"
)

FACT_TEMPLATES = {
    "founded_by": [
        "{company} was founded by {x} in {year}.",
        "{x} started {company} in a rented shed in {year}.",
        "In {year}, {x} set up {company} with a small loan.",
        "{x}, the founder of {company}, ran it for many years.",
        "{company} was established in {year} by {x}.",
    ],
    "based_in": [
        "{company} is based in {x}.",
        "The head office of {company} is in {x}.",
        "{company} has its headquarters in {x}, near the old station.",
        "{x} is home to {company}.",
    ],
    "makes": [
        "{company} makes {x}.",
        "{company} manufactures {x} for shops across the region.",
        "The products of {company} include {x}.",
        "Today {company} produces {x}.",
    ],
    "uses_material": [
        "{company} builds its range from {x}.",
        "The workshops of {company} use {x}.",
        "{company} relies on raw materials such as {x}.",
    ],
}
# Sentences in which entities of compatible types co-occur without a relation.
DISTRACTOR_TEMPLATES = [
    "{person} reviewed the latest catalogue of {company}.",
    "{company} was criticised by {person} over late deliveries.",
    "{person} once applied for a job at {company}.",
    "{company} showed its range at a trade fair in {town}.",
    "A lorry belonging to {company} broke down outside {town}.",
    "{company} decided against opening a shop in {town}.",
    "Thieves took {product} from a warehouse next to {company}.",
    "A rival of {company} sells {product}.",
    "The town hall opposite {company} is decorated with {material}.",
]
FILLER_SENTENCES = [
    "The firm grew slowly through its first decade.",
    "A flood closed the main road for a winter.",
    "The staff hold a picnic every summer.",
    "Visitors can tour the courtyard, the archive and the boiler room.",
    "Its accounts were audited by a local bank.",
]


def combine_words(prefixes: str, suffixes: str, separator: str) -> list[str]:
    return [separator.join(pair) for pair in itertools.product(prefixes.split(), suffixes.split())]


def format_list(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def write_lines(name: str, lines: Iterable[str]) -> None:
    Path(__file__).with_name(name).write_text("".join(f"{x}\n" for x in lines), encoding="utf-8")


def main() -> None:
    rng = random.Random(7)
    companies, people = (
        combine_words(COMPANY_PREFIXES, COMPANY_SUFFIXES, " "),
        combine_words(FIRST_NAMES, SURNAMES, " "),
    )
    towns = combine_words(TOWN_PREFIXES, TOWN_SUFFIXES, "")
    products, materials = PRODUCTS.split(","), MATERIALS.split(",")
    rng.shuffle(companies)
    rng.shuffle(people)
    pages, profiles = [], []
    kb_rows: list[str] = []
    gold_rows: list[str] = []
    for index, company in enumerate(companies):
        facts = {
            "founded_by": [people[index]],
            "based_in": [rng.choice(towns)],
            "makes": rng.sample(products, rng.randint(1, 3)),
            "uses_material": rng.sample(materials, rng.randint(1, 2)),
        }
        distractors = {
            "person": rng.choice(people[len(companies) :]),
            "town": rng.choice([town for town in towns if town not in facts["based_in"]]),
            "product": rng.choice([item for item in products if item not in facts["makes"]]),
            "material": rng.choice([m for m in materials if m not in facts["uses_material"]]),
        }
        sentences = [
            rng.choice(FACT_TEMPLATES[relation]).format(
                company=company, x=format_list(tails), year=rng.randint(1890, 2010)
            )
            for relation, tails in facts.items()
        ]
        sentences += [
            s.format(company=company, **distractors) for s in rng.sample(DISTRACTOR_TEMPLATES, 2)
        ]
        sentences.append(rng.choice(FILLER_SENTENCES))
        rng.shuffle(sentences)
        slug = company.lower().replace(" ", "-")
        pages.append({"id": f"news/{slug}", "title": company, "text": " ".join(sentences)})
        rows = [f"{company}\t{relation}\t{t}" for relation, tails in facts.items() for t in tails]
        (gold_rows if index % 4 == 0 else kb_rows).extend(rows)
        if index % 4 == 1:
            bullets = {r: "".join(f"\n- {tail}" for tail in tails) for r, tails in facts.items()}
            sections = {
                "History": " ".join(rng.sample(FILLER_SENTENCES, 2)),
                "Founder": f"It was founded by {facts['founded_by'][0]}.",
                "Location": f"It is based in {facts['based_in'][0]}.",
                "Products": f"Its products include:\n{bullets['makes']}",
                "Materials": f"Its workshops use these materials:\n{bullets['uses_material']}",
            }
            section_records = [
                {"heading": heading, "text": text} for heading, text in sections.items()
            ]
            profiles.append(
                {"id": f"directory/{slug}", "title": company, "sections": section_records}
            )

    names_by_type = {"company": companies, "person": people, "town": towns}
    names_by_type |= {"product": products, "material": materials}
    entities = (
        f"{name}\t{name}\t\t{entity_type}"
        for entity_type, names in names_by_type.items()
        for name in names
    )
    write_lines("pages.jsonl", map(json.dumps, pages))
    write_lines("directory.jsonl", map(json.dumps, profiles))
    write_lines("entities.tsv", ["id\tname\taliases\ttypes", *entities])
    write_lines("triples.tsv", ["head\trelation\ttail", *kb_rows])
    write_lines("gold.tsv", ["head\trelation\ttail", *gold_rows])


if __name__ == "__main__":
    main()
