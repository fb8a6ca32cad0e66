"""Small sound files of each text format, with most of what the format allows."""

CONLL = "Él PRP B-NP\n# # O\n\nruns VBZ B-VP\n"
CONLLU = (
    "# text = del\n1-2\tdel"
    + "\t_" * 8
    + "\n"
    + "".join(
        f"{n}\t{form}\t_\t{tag}\tx" + "\t_" * 5 + "\n"
        for n, form, tag in [(1, "de", "ADP"), (2, "el", "DET"), (2.1, "e", "X")]
    )
)
TABLE = "Size,Colour,Label\n1.5,red,a\n-2,dark blue,b\n"
ARPA = """\\data\\
ngram 1=5
ngram 2=3
ngram 3=1

\\1-grams:
-1.5 <unk>
-99 <s> -0.3
-0.6 </s>
-0.5 a -0.2
-0.7 b -0.1

\\2-grams:
-0.2 <s> a -0.1
-0.3 a b -0.4
-0.1 b </s>

\\3-grams:
-0.05 <s> a b

\\end\\
"""
BIF = """network lawn { property "made up"; }
variable rain { type discrete [ 2 ] { yes, no }; }
variable "wet grass" { type discrete [ 3 ] { dry, damp, soaked }; } // a comment
variable slip { type discrete [ 2 ] { yes, no }; property x = 1; }
probability ( rain ) { table 0.25, 0.75; }
/* another */
probability ( "wet grass" | rain ) {
  (yes) 0.125, 0.375, 0.5;
  (no) 1, 0, 0;
}
probability ( slip | rain, "wet grass" ) { default 0.5, 0.5; (no, dry) 0, 1; }
"""
UAI = "MARKOV\n4\n2 2 3 2\n2\n1 0\n2 1 2\n\n2\n0.5 1.5\n\n6\n1 2 0\n4.25 5 6e-1\n"
TREES = "(S (N dogs) (V bark))\n(S (NP (D the) (N café)) (V opens))\n"
GRAMMAR = """S -> NP VP [1.0]
NP -> 'dogs' [0.5] | NP 'and' NP [0.25] | N [0.25]
VP -> "bark" [0.75] | VP NP [0.25]
N -> 'cafés' [1]
"""
CRFPP = "# Unigram\nU00:%x[-1,0]\nU01:%x[0,0]/%x[1,1]\n\nB\n"
WAPITI = '*\nU:%X[ 0,0]/%x[@-1,1] # a comment\n*:%m[-1,0,"^.?a*$"]\nb:%T[1,0,"\\u\\"."]\n'
TEXTS = {
    "arpa": [ARPA, "# unit: characters\n" + ARPA.replace(" b", " <U+0020>")],
    "bif": [BIF],
    "uai": [UAI, "BAYES # a comment\n2\n2 1\n3\n1 0\n2 0 1\n0\n2 .5 .5\n2 1 1\n1 1\n"],
    "evidence": ["2 0 1 2 2\n", "1\n1 0 1\n"],
    "trees": [TREES, "*x* a notice\n( (S\n    (NP-SBJ (-NONE- *) )\n    (VP (V go) )))\n"],
    "grammar": [
        GRAMMAR,
        "%start S\n# a comment\nA → S [0.5] \\\n | 'dogs' [0,5]\nS -> A [0.5]\n | A 'bark' [.5]\n",
        "# coded names: vertical=2 horizontal=1 treebank=True\n/start -> S^/24/ [1.0]\n"
        "S^/24/ -> N S<V>^/24/ [1.0]\nS<V>^/24/ -> V [1]\nN -> 'dogs' [1]\nV -> 'bark' [1]\n",
    ],
    "templates": [
        "bias\nfirst\nword[-1].lower.suffix2 pos[+1]\nword[0].shape.prefix3\n",
        "word[0].lower.in(known)\nword[1].lower.vector(tiny)\n",
        "word[0].match((?i)[a-c]+(\\.|x{2,3})?$) word[1].test(^\\d )\n",
        "word[0].unless(known).ngrams2\nword[1].longer2\n",
    ],
    "crfpp": [CRFPP, "U:%X[0,0]\nB:%x[-1,1]\n"],
    "wapiti": [WAPITI],
    "conll": [
        CONLL * 2,
        "-DOCSTART-\tO\n\nNew York\tB-X\nis\tO\n\nit\tI-X\n",
        '# id = 1\nword,tag\n",",O\na,E-X\n;;\n',
    ],
    "libsvm": ["+1 qid:1 3:2 1:.5 # note\n-1\n2.5 0:1e-3 2:4\n"],
    "conllu": [CONLLU + "\n" + CONLLU],
    "csv": [TABLE, 'A title\n\n;size;label\n0;"1.234,5";a\n1;(5 %);"b\nc"\n', "1\ta\n2\ta\n?\tb\n"],
    "crfsuite-text": ["a\tx\tx:2\ty\\:z\\\\:-1\n\nb\tends \n"],
    "spans": [
        '{"id": 1, "text": "Ann 😀 met Bo", "label": [[0, 3, "PER"], [10, 12, "PER"]]}\n',
        '{"text": "Ann", "answer": "accept", "spans": [{"start": 0, "end": 3, "label": "P"}]}\n',
        '[{"data": {"text": "😀 Ann"}, "annotations": [{"result": [{"type": "labels",\n'
        '"value": {"start": 3, "end": 6, "text": "Ann", "labels": ["P"]}}]}]}]',
    ],
    "alignments": ["0-0 1?2 2p1\n\n3-4-P\n", "1 1 1 S\n1 2 0 P 0.5\n3 2 2\n"],
}
