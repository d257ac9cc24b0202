"""How English text usually states the relations that general-purpose KBs name with nouns.

A key lists words, any of which selects its templates if it is in a relation's name. They are only
candidates: the KB's triples decide among them and the literal templates, and decide the direction.
"""

PARAPHRASES = {
    # People.
    "birth birthplace birthdate born": ["{head} was born in {tail}", "{head} was born on {tail}"],
    "death died": ["{head} died in {tail}", "{head} died on {tail}", "{head} died of {tail}"],
    "burial": ["{head} is buried in {tail}"],
    "citizenship nationality": [
        "{head} is a citizen of {tail}",
        "{head} is from {tail}",
        "{head} is {tail}",
    ],
    "residence lived": ["{head} lives in {tail}", "{head} lived in {tail}"],
    "spouse marriage husband wife": ["{head} is married to {tail}", "{head} married {tail}"],
    "child children parent parents father mother": [
        "{head} is a parent of {tail}",
        "{head} is the child of {tail}",
    ],
    "sibling": ["{head} and {tail} are siblings"],
    "educated education alma school": ["{head} studied at {tail}", "{head} attended {tail}"],
    "employer employee employment": ["{head} works for {tail}", "{head} worked for {tail}"],
    "member membership affiliation party": [
        "{head} is a member of {tail}",
        "{head} belongs to {tail}",
    ],
    "occupation profession position genre instance type": ["{head} is a {tail}"],
    "team instrument sport": ["{head} played for {tail}", "{head} plays {tail}"],
    "spoken speaks": ["{head} speaks {tail}"],
    "award": ["{head} won {tail}"],
    "conflict participant": ["{head} took part in {tail}"],
    # Organizations.
    "founder founders": ["{head} was founded by {tail}"],
    "inception founded founding formation": ["{head} was founded in {tail}"],
    "dissolved dissolution": ["{head} was dissolved in {tail}"],
    "headquarters headquarter": ["{head} is headquartered in {tail}", "{head} is based in {tail}"],
    "subsidiary owner": ["{head} is owned by {tail}"],
    "ceo chairperson leader": ["{head} is led by {tail}"],
    "manufacturer developer": ["{head} is made by {tail}"],
    # Locations and parts.
    "country location located continent contains": [
        "{head} is in {tail}",
        "{head} is located in {tail}",
    ],
    "border borders adjoins": ["{head} shares a border with {tail}"],
    "origin": ["{head} comes from {tail}"],
    "part parts": ["{head} is part of {tail}"],
    # Works.
    "author writer screenwriter": ["{head} was written by {tail}"],
    "director": ["{head} was directed by {tail}"],
    "producer": ["{head} was produced by {tail}"],
    "composer": ["{head} was composed by {tail}"],
    "architect designer": ["{head} was designed by {tail}"],
    "creator work": ["{head} was created by {tail}"],
    "performer artist": ["{head} was performed by {tail}"],
    "cast starring actor": ["{tail} acted in {head}"],
    "publisher label": ["{head} was released by {tail}"],
    "publication release": ["{head} was released in {tail}"],
    # Medicine.
    "treatment treats therapeutic": ["{head} is used to treat {tail}"],
    "symptom symptoms cause causes effect": ["{head} causes {tail}"],
    "condition": ["{head} suffered from {tail}"],
}
