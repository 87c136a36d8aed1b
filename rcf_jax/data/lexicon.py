"""The English words that extracting aspects rests on. The lists are model-labelled."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


PRAISING = _words("""
    accurate adorable affordable amazing attractive awesome balanced beautiful best better
    brilliant charming clean clear comfortable comfy compact consistent convenient cool crisp cute
    decent delicious delightful dependable durable easier easy effective efficient elegant engaging
    enjoyable entertaining excellent exceptional exciting fabulous fair fantastic fascinating
    favorite favourite fine finest flawless fresh friendly fun functional generous good gorgeous
    great greatest gripping handy helpful ideal impressive incredible inexpensive interesting
    intuitive lovely magnificent marvelous neat nice nicer outstanding perfect pleasant pleasing
    portable powerful practical precise prompt quick realistic reasonable reliable remarkable
    responsive rich robust rugged safe satisfying secure sleek smooth solid spacious splendid
    stable strong stunning sturdy stylish superb superior sweet tasty terrific unbeatable useful
    versatile vibrant vivid wonderful worth worthwhile
""")

FAULTING = _words("""
    abysmal annoying atrocious awful awkward bad bland blurry boring brittle broken buggy bulky
    cheesy clumsy clunky complicated confusing cracked cramped crappy cumbersome damaged defective
    difficult dirty disappointing disgusting dreadful dull expensive faulty flawed flimsy fragile
    frustrating greasy harsh horrible horrid impossible inaccurate inadequate inconsistent
    inconvenient inferior irritating lame leaky lousy mediocre messy misleading muddy nasty noisy
    overpriced painful pathetic pointless poor poorer pricey rude rusty scratchy shoddy sloppy
    sluggish stale tacky tedious terrible tinny ugly unacceptable uncomfortable uneven unfriendly
    unhelpful unpleasant unreliable unstable unusable useless weak wobbly worse worst worthless
    wrong
""")

# A low price is good and a low volume may not be, so the ratings decide for each aspect.
AMBIGUOUS = _words("""
    big bright cheap cold dark deep dry fast firm flexible hard heavy high hot huge large light
    long loose loud low narrow quiet rough sharp short simple slow small soft sticky stiff thick
    thin tight tiny warm wide
""")

NEGATORS = _words("""
    ain't aren't arent barely can't cannot cant couldn't didn't didnt doesn't doesnt don't dont
    hardly isn't isnt less neither never no nor not nothing wasn't wasnt weren't without won't
    wouldn't
""")

DETERMINERS = _words("a an her his its my our the their these this those your")

CONTRASTS = _words("although but however")

NOUNS_IN_LY = _words("assembly belly family jelly reply supply")

# Words that follow a determiner and name no aspect.
STOP_WORDS = _words("""
    about actual after again all almost also always am amount and another any anything are around
    as at back be because been before being bit both bunch by came can come comes could couple day
    deal did different do does each either end enough entire even ever every exact extra fact
    fairly far few first for from get gets go goes going got guy had half has have having he here
    i i'm idea if in into is issue it it's just kind last least like little look looks lot made
    main make makes many matter may me might minute month more most much must need new next now of
    off old on once one ones only or original other out over own pair past people person point
    pretty previous problem quite rather real really reason rest review reviewer right same second
    seem seems she should so some something sort still stuff such super than that them then there
    they thing third though three time to too top two type under up used very was way we week well
    were what when which while whole will with work works would year yet you
""")
