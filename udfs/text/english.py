"""Closed classes of English words that sentence splitting, name detection and coreference use."""


def _split_words(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Abbreviations, in their usual letter case. These never end a sentence.
LEADING_ABBREVIATIONS = _split_words(
    "Mr Mrs Ms Mx Dr Drs Prof Rev Fr Hon Gen Col Lt Sgt Capt Cmdr Maj Adm Brig Gov Sen Rep Pres "
    "Mme Mlle Messrs Mt Ste vs v cf viz e.g i.e feat approx lit incl excl esp"
)
PLACE_PREFIXES = _split_words("St Ft")
# These are also words, and are abbreviations only before a number.
WORD_ABBREVIATIONS = _split_words(
    "No no Nos Art art Fig fig Op op Vol vol est Est ca fl pp Sun sun sat Sat Mar mar Jan ill"
)
UNIT_ABBREVIATIONS = _split_words("m g s h mm cm km kg mg ml min sec ft lb lbs oz mph")
ABBREVIATIONS = (
    LEADING_ABBREVIATIONS
    | PLACE_PREFIXES
    | WORD_ABBREVIATIONS
    | _split_words(
        "Inc Ltd Co Corp Bros Jr Sr Mfg Eng Univ Inst Intl Natl Assoc Soc Acad Hosp Coll Govt "
        "Mass Pty Feb Apr Jun Jul Aug Sep Sept Oct Nov Dec al etc estd pop"
    )
)
# A single letter after one of these is a label and not an initial: "vitamin D".
LETTER_LABELS = _split_words(
    "vitamin hepatitis influenza protein kinase factor type class group grade series serie série "
    "plan phase stage model appendix annex table figure section part block division war"
)

# All other lists are in lower case, except this one.
STOP_WORD_NAMES = _split_words("May Will More Long Do Ten Call Front Side Top Well Full Re")
SENTENCE_OPENERS = _split_words(
    "yesterday today tomorrow later earlier currently originally finally recently previously "
    "initially subsequently eventually additionally following according despite born like unlike "
    "near prior instead soon early late former meet contact visit read dear"
)
FINITE_VERBS = sorted(
    _split_words(
        "is are was were has have had does did will would can could may became began grew made "
        "makes said says sold sells took went won wrote led left met ran runs built bought owns "
        "employs operates rose fell"
    )
)
PREPOSITIONS = _split_words("in at by to from with for into across throughout near")
CLAUSE_OPENERS = _split_words(
    "that said says when while because although after before since if which whom and but , where"
)
LOCATIVE_PREPOSITIONS = _split_words("in near at from")
ARTICLES = _split_words("the a an this")

# Titles that precede a personal name and are no part of it.
MALE_TITLES = _split_words("mr sir lord king prince duke pope emperor herr monsieur")
FEMALE_TITLES = _split_words("mrs ms miss dame lady queen princess duchess empress mme frau madame")
HONORIFICS = _split_words(
    "mr mrs ms mx miss dr prof professor sir dame rev reverend fr hon mme mlle herr frau madame "
    "monsieur gen col lt sgt capt cmdr maj adm brig gov sen rep pres"
)
JOB_TITLES = HONORIFICS | _split_words(
    "president ceo cfo coo cto cio cmo evp svp vp chairman chairwoman chairperson chair senator "
    "minister director officer founder cofounder governor mayor secretary manager chancellor "
    "congressman congresswoman representative ambassador commissioner premier editor treasurer "
    "lieutenant colonel sergeant admiral commander coach spokesman spokeswoman owner counsel "
    "councillor attorney engineer analyst lecturer fellow member mp phd mba ba bs bsc msc obe "
    "mbe kbe cbe cmg dfc frs qc cpa esq coroner sheriff sheikh"
)
JOB_MODIFIERS = _split_words(
    "chief executive senior vice prime deputy managing financial operating marketing technology "
    "information assistant associate acting former general co founding interim head board creative "
    "technical foreign rear brigadier visiting adjunct distinguished operations"
)
# Titles that are also part of names: "General Motors", "Stephen King".
RANKS = _split_words(
    "king queen prince princess emperor empress duke duchess lord lady baron count earl general "
    "major captain marshal bishop archbishop cardinal pope father judge justice doctor rabbi chef"
)
NAME_PARTICLES = _split_words(
    "de del della delle dei di da das do dos du des la le van von der den ter ten zu bin ibn bint "
    "al el y e upon am sur"
)
GENERATION_SUFFIXES = _split_words("jr sr ii iii iv")
LEGAL_SUFFIXES = _split_words(
    "inc incorporated ltd limited llc llp lp plc corp corporation co gmbh ag sa nv bv ab pty pvt"
)
# These begin the name of a location: "New Belmouth".
LOCATION_PREFIXES = _split_words(
    "new north south east west northern southern eastern western central upper lower greater "
    "saint st ste san santa mount mt fort ft port lake cape los las"
)

# The common nouns in names, by the type of what they name.
ORGANIZATION_NOUNS = LEGAL_SUFFIXES | _split_words(
    "company companies group holdings partners associates industries systems technologies "
    "solutions services enterprises capital bank university college school academy institute "
    "institution foundation society association union federation league council committee "
    "commission department ministry agency bureau office board authority administration party "
    "congress parliament assembly senate court army navy force forces corps regiment division "
    "brigade club fc team band orchestra records studios pictures films press media network "
    "airlines airways motors hospital museum library center centre church order faculty trust fund "
    "brothers bros sons times news journal magazine international organization organisation house "
    "laboratory laboratories labs entertainment communications"
)
LOCATION_NOUNS = _split_words(
    "city town village county province state states district region territory township borough "
    "municipality prefecture oblast parish republic kingdom empire duchy principality commonwealth "
    "diocese island islands isle river lake sea ocean bay gulf strait mountain mountains valley "
    "peninsula coast desert forest park street road avenue square bridge station airport castle "
    "palace cathedral abbey temple stadium theatre theater building tower canal highway"
)
EVENT_NOUNS = _split_words(
    "olympics games championship championships cup festival awards prix tour election series"
)
OTHER_NOUNS = EVENT_NOUNS | _split_words(
    "war battle siege treaty revolution act award prize medal book history conference convention"
)
GENERIC_NOUNS = ORGANIZATION_NOUNS | LOCATION_NOUNS | OTHER_NOUNS
CALENDAR_WORDS = _split_words(
    "monday tuesday wednesday thursday friday saturday sunday spring summer autumn fall winter "
    "bc bce ad ce"
)

# The nouns with which a page refers back to an entity: "the company".
ORGANIZATION_ANAPHORS = _split_words(
    "company firm corporation business bank band group school college university club team "
    "organization organisation party"
)
LOCATION_ANAPHORS = _split_words("city town village county country island river district")
WORK_ANAPHORS = _split_words("film movie album song single series show novel book game")
OTHER_ANAPHORS = _split_words("drug medicine disease condition")
# After a name, these take "of" without it being part of that name: "Kent County of Delaware".
SUBDIVISION_NOUNS = _split_words(
    "city town village county province state district region territory township borough "
    "municipality prefecture oblast parish island islands valley battalion"
)
# A name with one of these added still means the same place, or the same company.
PLACE_SUFFIXES = _split_words("province city village town river")
COMPANY_NOUNS = _split_words("company group holdings")
# A name made only of these and of generic nouns identifies nothing outside its page.
GENERIC_MODIFIERS = _split_words("high national royal supreme main public general grand state")
# The object of these verbs is usually an organisation.
CORPORATE_VERBS = _split_words("founded cofounded acquired")
# A common word with one of these endings is rarely a name by itself: "Marketing", "Sociology".
ABSTRACT_ENDINGS = "ing", "tion", "tions", "sion", "ment", "ogy", "ics", "ity", "ence", "ness"
ADVERB_ENDINGS = "ally", "arly", "ently", "ately", "ously", "ively", "edly", "ingly", "fully"
DOMAIN_SUFFIXES = _split_words("com org net io")
OCCUPATIONS = _split_words(
    "actor actress singer musician composer writer author poet novelist journalist politician "
    "footballer player cricketer athlete racer painter artist architect scientist chemist "
    "physicist mathematician historian philosopher lawyer businessman businesswoman entrepreneur "
    "director producer engineer officer bishop physician professor economist"
)
