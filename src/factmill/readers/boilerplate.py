"""Find the main content of an HTML document, and classify its elements as boilerplate."""

import functools
import re

from factmill.readers.element_trees import Element

_BOILERPLATE_TAGS = {*"nav noscript dialog button select textarea label".split()}
_BOILERPLATE_ARIA_ROLES = {*"navigation banner contentinfo search dialog menu".split()}
# These are content inside an article, and belong to the site anywhere else.
_PERIPHERAL_TAGS = {"aside", "footer"}
_HIDDEN_STYLE = re.compile(r"display:\s*none|visibility:\s*hidden")
# A complete class name or id that never labels content. The last two lines are MediaWiki's.
_BOILERPLATE_NAME = re.compile(
    r"(?:(?:site|page|main|global|top|bottom|left|right|primary|secondary)[-_]*)?"
    r"(?:nav|navbar|breadcrumbs?|footer|ads?|advertisement|newsletter)"
    r"(?:[-_]*(?:bar|banner|container|wrapper|links|menu|slot|signup))?"
    r"|cookies?[-_]*(?:bar|banner|notice|consent|popup)|sr-only|visually-?hidden|screen-reader-text"
    r"|toc|navbox|vertical-navbox|reflist|noprint|hatnote|ambox|catlinks|printfooter|sitesub"
    r"|mw-editsection|mw-cite-backlink|mw-references-wrap|mw-jump(?:-link)?|contentsub"
)
# A word that suggests boilerplate, but also occurs in names such as `share-capital`.
_BOILERPLATE_WORD = re.compile(
    r"(?:^|[\s_-])(?:nav|navbar|navigation|menu|breadcrumbs?|sidebar|footer|cookies?|ads?|advert\w*"
    r"|share|social|newsletter|related|promo|skip|toc|references)(?:$|[\s_-])"
)
_SENTENCE_END = re.compile(r"[.!?](?:\s|$)|[。！？]")
# A single `<article>` with a smaller fraction of the text outside links may be a teaser.
_MIN_ARTICLE_FRACTION = 0.8


def find_main_element(root: Element) -> Element:
    """Return the only `<main>`, or else the only `<article>` if it dominates, or else `root`."""
    mains = root.xpath("//main | //*[@role='main']")
    if len(mains) == 1 and mains[0].text_content().strip():
        return mains[0]
    articles = root.xpath("//article")
    if len(articles) == 1:
        minimum_length = _MIN_ARTICLE_FRACTION * len(_get_unlinked_text(root))
        if len(_get_unlinked_text(articles[0])) >= minimum_length:
            return articles[0]
    return root


def is_boilerplate(element: Element, main_text_length: int) -> bool:
    """Return whether `element` is hidden, or belongs to the site and not to the page's content.

    `main_text_length` is the number of characters in the main element.
    """
    tag, attributes = element.tag, element.attrib
    if tag in _BOILERPLATE_TAGS:
        return True
    is_labelled, is_suspected = False, tag == "header" or tag in _PERIPHERAL_TAGS
    if attributes:
        # An anchor's id is derived from its heading text, such as "advertisement".
        is_anchor = tag in ("span", "section", "a", "h1", "h2", "h3", "h4", "h5", "h6")
        names = f"{attributes.get('class', '')} {'' if is_anchor else attributes.get('id', '')}"
        if "infobox" in names:
            return False
        has_name, has_word = _classify_names(names)
        is_suspected |= has_word or attributes.get("role") == "complementary"
        is_labelled = bool(
            has_name
            or attributes.get("role") in _BOILERPLATE_ARIA_ROLES
            or attributes.get("hidden") not in (None, "until-found")
            or _HIDDEN_STYLE.search(attributes.get("style", ""))
        )
    if tag in _PERIPHERAL_TAGS and not element.xpath("ancestor::article | ancestor::main"):
        is_labelled = True
    if is_labelled:
        # An element with most of the text is a wrapper that a script reveals, or is mislabelled.
        return 2 * len(element.text_content()) < main_text_length or _is_link_list(element)
    return is_suspected and _is_link_list(element)


@functools.lru_cache(10_000)
def _classify_names(names: str) -> tuple[bool, bool]:
    """Return the results of matching `_BOILERPLATE_NAME` and `_BOILERPLATE_WORD` in `names`."""
    names = names.lower()
    has_name = any(map(_BOILERPLATE_NAME.fullmatch, names.split()))
    return has_name, bool(_BOILERPLATE_WORD.search(names))


def _is_link_list(element: Element) -> bool:
    """Return whether `element` is a block of mostly links, with no sentence and no table."""
    if element.tag in ("a", "span", "td", "th", "tr", "table") or element.xpath(".//th"):
        return False
    link_length = sum(len("".join(link.text_content().split())) for link in element.iter("a"))
    if 2 * link_length <= len("".join(element.text_content().split())):
        return False
    return not _SENTENCE_END.search(_get_unlinked_text(element))


def _get_unlinked_text(element: Element) -> str:
    fragments = element.xpath(".//text()[not(ancestor::a[@href])]", smart_strings=False)
    return " ".join("".join(fragments).split())
