"""Graph files, clean and as people save them."""

import random

import networkx as nx
import pytest

from ppshap import Candidates, LinearSEM, read_graph

EDGES = {("rain", "wet grass"), ("rain", "p44/42"), ("wet grass", "p44/42")}
FILES = {
    "dagitty": """dag {
        bb="0,0,1,1"
        rain [exposure,pos="0.1,-0.2"]
        rain -> "wet grass" -> "p44/42"
        "p44/42" <- rain
    }""",
    "braces": 'dag{rain->{"wet grass"->"p44/42"}}',
    "arrows": """# typed by hand
        rain -> "wet grass"

        "wet grass"-->"p44/42";
        {rain} -> "p44/42"
    """,
    "tetrad": """Graph Nodes:
        rain;wet grass;p44/42

        Graph Edges:
        1. rain --> wet grass dd nl
        2. p44/42 <-- rain [no edge]:0.1
        3. wet grass --> p44/42

        Graph Attributes:
        Score: -3.2
    """,
    "dot": """strict digraph "G" {
        rankdir=LR; node [shape=box];
        /* two
        lines */ subgraph cluster { label="x"; rain [label=<<b>R</b>>] }
        rain:e -> {"wet grass" "p44/42"} [color=red] // note
        edge [dir=back]
        "p44/42" -> "wet grass"
    }""",
    "numbered dot": """digraph {
        0 [label=rain]; 1 [label="wet grass"]; 2 [label="p44/42"];
        0 -> 1 [dir=both, arrowtail=none, arrowhead=normal];
        2 -> 0 [dir=both, arrowtail=normal, arrowhead=none];
        1 -> 2;
    }""",
    "gml": "\n".join(nx.generate_gml(nx.DiGraph(sorted(EDGES)))),
    "edges": "Cause,Effect,Score\nrain,wet grass,1\nrain,p44/42,0.5\nwet grass,p44/42,1\n",
    "bnlearn": '"","to","from"\n1,"wet grass","rain"\n2,"p44/42","rain"\n3,"p44/42","wet grass"\n',
    "no header": "rain,wet grass\nrain,p44/42\nwet grass,p44/42\n",
    "matrix": "cause\\effect,rain,wet grass,p44/42\nwet grass,0,0,1\nrain,0,1,-2\np44/42,0,0,0\n",
    "matrix from R": "rain,wet grass,p44/42\nrain,,TRUE,TRUE\nwet grass,,,TRUE\np44/42,,,\n",
}
TABLES = ["edges", "bnlearn", "no header", "matrix", "matrix from R"]


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **options):
        (path := tmp_path / "graph.txt").write_bytes(text.encode(encoding))
        return read_graph(path, **options)

    return read


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", " \n\n"])
def test_each_format_however_it_was_saved(read, name, newline):
    graph = read("\n" + FILES[name].replace("\n", newline), "utf-8-sig")
    assert set(graph.edges) == EDGES and len(graph) == 3


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("separator", [";", "\t", ", "])
def test_tables_from_spreadsheets(read, name, separator):
    text = FILES[name].replace("\n", ",,\n,,,\n").replace(",", separator)
    if name != "no header":
        text = f"My graph, 2026{separator * 3}\n{text}".replace(
            "0.5", "0.5" if "," in separator else "0,5"
        )
    assert set(read(text).edges) == EDGES


@pytest.mark.parametrize(
    "text",
    [
        "dag { u [latent] a -- b <-> c <- u; c -> b }",
        "u [latent]\na -- b\nb <-> c\nu -> c -> b",
        "Graph Nodes:\n(u),a,b,c\nGraph Edges:\n1. a --- b\n2. b <-> c\n3. u --> c\n4. c --> b",
        "digraph { u [latent=true]; a -> b [dir=none]; b -> c [dir=both]; u -> c -> b }",
    ],
)
def test_edges_keep_their_kind_and_latent_nodes_their_mark(read, text):
    graph = read(text)
    assert nx.get_edge_attributes(graph, "kind") == {
        ("a", "b"): "undirected",
        ("b", "a"): "undirected",
        ("b", "c"): "bidirected",
        ("c", "b"): "directed",
        ("u", "c"): "directed",
    }
    assert nx.get_node_attributes(graph, "latent") == {"u": True}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dag {\na -> b\nb -> a }", "cycle a -> b -> a"),
        ("dag {\na @-> b }", "Line 2.*circle mark"),
        ("pag { a o-o b }", "circle mark"),
        ("Graph Nodes:\na;b\nGraph Edges:\n1. a o-> b", "Line 4.*circle mark"),
        ("digraph { a -> b [dir=both, arrowtail=odot] }", "circle mark"),
        ("dag {\ns [selected]\na -> s }", "Line 2: s is a selection node"),
        ("Graph Nodes:\na;[s]", "selection node"),
        ("mag { a -> b }", "MAG"),
        ("dag {\na -> \n}", "Line 3: expected a name"),
        ("dag { a -> b", "found 'the end'"),
        ("dag { a -> b }\nb -> c", "Line 2: expected nothing more"),
        ("dag {\na => b }", "Line 2"),
        ("dag { a -> b; a -- b }", "both directed and undirected"),
        ("a -> b\nwet grass -> b", "Line 2.*double quotes"),
        ("a -> b-c", "Line 1"),
        ("cause,effect\nrain,mud\nRAIN,slips", "'rain' and 'RAIN' look like one node"),
        (",a,b,note\na,0,1,\nb,0,0,", r"differs in \['note'\]"),
        ("dag {\nIL-6 -> CRP }", "Line 2.*double quotes"),
        ("age, sex -> bmi\nbmi -> bp", "Line 1.*braces"),
        ("dag {\nbmi -> bp, chol }", "Line 2.*braces"),
        ("digraph { node [observed=no]; u }", "not as a default"),
        ("Graph Nodes:\nrain;b\nGraph Edges:\n1. rian --> b", "Line 4.*Did you mean 'rain'"),
        ("Graph Nodes:\na;b\nGraph Edges:\n1. a causes b", "Line 4"),
        ("cause,effect\na,b\nc", "Line 3.*a cause and an effect"),
        ("cause,effect\na,b,c", "Line 2.*3 cells"),
        ("cause,effect,weight\na,b,0", "Line 2.*weight 0"),
        ("cause,effect,type\na,b,inhibits", "Line 2.*'inhibits'"),
        ("regulator,gene\na,b\nb,c", "Line 1.*header"),
        (",a,b\na,0,-1\nb,1,0", "Line 2.*edge marks"),
        (",a,b\na,0,?\nb,0,0", "Line 2.*not a number"),
        ("graph [\nnode [ id 0 ]\n!", r"GML.*\(3, 1\)"),
        ("dag {" + "{" * 100, "levels of braces"),
        (",a,b\na,0,2\nb,2,0", "Line 2.*circles"),
        ("from/to,a,b\na,0,3\nb,3,0", "Line 2.*edge marks"),
        (",a,b,c\na,0,1,0\nb,1,0,-1\nc,0,-1,0", "Line 3.*edge marks"),
        ("cause,a,b\na,0,0.02\nb,0.02,0", "Line 2.*a cycle"),
        (",a,b\na,0,0\nb,0.8,0", "Line 1.*either way.*LiNGAM.*rows_are"),
        ("a,b\na,0,0\nb,-1,0", "Line 1.*either way"),
        ("columns are causes,a,b\na,0,0\nb,1,0", "Line 1.*does not say clearly"),
        ("effect→/cause↓,a,b\na,0,0\nb,1,0", "Line 1.*does not say clearly"),
        ("cause/from,a,b\na,0,0\nb,1,0", "Line 1.*does not say clearly"),
        ("digraph {\nu [latent=maybe] }", "Line 2: u's mark latent='maybe'"),
        ("digraph { u [latent=true, observed=yes] }", "both latent and measured"),
        ("digraph { node [hidden=true]; u }", "not as a default"),
        ("digraph { subgraph s a -> b }", "expected '{'"),
        ("digraph { a -> b [dir=up] }", "dir=up"),
        ("digraph { a -> b [dir=both, kind=undirected] }", "disagree"),
        ("dag { a <-> b [type=directed] }", "disagree"),
        ("dag { u -> a [latent] }", "edge u - a is marked as latent"),
        ('graph [ node [ id 0 label "u" latent 2 ] ]', "u's mark latent='2'"),
        ("from,to,directed\na,b,sometimes", "Line 2.*'sometimes'"),
        ("from,to,type,directed\na,b,->,no", "Line 2.*disagree"),
        ("from,to,direction\na,b,-", "Line 2.*'-' is not a kind"),
        ("to/from,a,b,c,d\na,0,1,0,0\nb,0,0,0,0\nc,0,0,0,0", r"differs in \['d'\]"),
        ("", "no nodes"),
        ("a -> b\n" * 300_000, "limit is 2,000,000"),
    ],
    ids=lambda value: value[:30],
)
def test_what_is_not_understood_is_refused_with_its_line(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_another_encoding_is_named(read):
    with pytest.raises(ValueError, match="Save it again as UTF-8"):
        read("cause,effect\nregen,nässe", "utf-16")


@pytest.mark.parametrize("name", FILES)
def test_damaged_files_give_a_graph_or_a_value_error(read, name):
    rng, outcomes = random.Random(0), set()
    pieces = [*'{}[]<>-o@;,:="\\\n\t#/*', "", "graph", "->", "dag {", "1e999", "\0", "é"]
    for _ in range(400):
        text = FILES[name]
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text) + 1)
            text = (
                text[:at]
                + rng.choice(pieces) * rng.choice([1, 1, 50])
                + text[at + rng.randrange(4) :]
            )
        try:
            outcomes.add(type(read(text)))
        except ValueError:
            outcomes.add(ValueError)
    assert outcomes == {nx.DiGraph, ValueError}


def test_an_ambiguous_triple_is_pointed_out(read):
    text = "Graph Nodes:\na;b;c\nGraph Edges:\na --> b\nb --- c\nAmbiguous triples:\n<a, b, c>"
    with pytest.warns(UserWarning, match="<a, b, c>.*line 7.*ambiguous"):
        assert read(text).edges["b", "c"]["kind"] == "undirected"


@pytest.mark.parametrize(
    "text",
    [
        "digraph { a, b -> c; c -> d [dir=none] }",
        "pdag { a -> c, b -> c, c -- d }",
        "from,relation,to\nc,<-,a\nb,->,c\nc,--,d",
        "from,to,directed,effect,source\na,c,TRUE,0.5,x\nb,c,TRUE,1,y\nc,d,FALSE,2,z",
    ],
)
def test_lists_of_nodes_and_marks_in_other_columns(text, read):
    assert set(read(text).edges) == {("a", "c"), ("b", "c"), ("c", "d"), ("d", "c")}


def kinds(graph):
    symbols = {"directed": ">", "undirected": "-", "bidirected": "="}
    return " ".join(sorted(a + symbols[kind] + b for a, b, kind in graph.edges(data="kind")))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("subgraph s { a } subgraph s { b } -> c", "a>c b>c"),
        ('subgraph s { a } c -> subgraph "s" { }', "c>a"),
        ("subgraph s { subgraph t { a } } subgraph s { b } -> c", "a>c b>c"),
        ("subgraph s { subgraph t { a } } subgraph s { subgraph t { b } -> c }", "a>c b>c"),
        ("subgraph s { a } subgraph t { b } -> c", "b>c"),
        ("subgraph { a } subgraph { b } -> c", "b>c"),
        ("subgraph s { a } -> c; subgraph s { b }", "a>c"),
        ("subgraph s { edge [dir=back] } subgraph s { a -> b } b -> c", "b>a b>c"),
        ("subgraph s { a -> b; edge [dir=none] } subgraph s { b -> c }", "a>b b-c c-b"),
        ("edge [dir=back] subgraph s { a -> b [dir=forward] } subgraph s { a -> c }", "a>b c>a"),
        ("a -> b [key=0]; a -> b [key=0, dir=back]", "b>a"),
        ("a -> b; a -> b [dir=both]", "a>b b=a"),
        ("a -> b [kind=bidirected]; b -> a [kind=bidirected]", "a=b b=a"),
    ],
)
def test_dot_statements_build_on_earlier_ones(read, body, expected):
    assert kinds(read(f"digraph {{ {body} }}")) == expected


def test_a_strict_graph_has_one_edge_for_each_pair(read):
    assert kinds(read("strict digraph { a -> b; a -> b [dir=both] }")) == "a=b b=a"
    assert kinds(read("strict digraph { a -> b [dir=back]; a -> b }")) == "b>a"
    assert kinds(read("strict digraph { a -> b; edge [dir=back]; a -> b }")) == "a>b"


@pytest.mark.parametrize(
    "template",
    [
        'graph [ node [ id 0 label "u" {} "{}" ] ]',
        'digraph {{ u [{}="{}"] }}',
        'dag {{ u [{}="{}"] }}',
    ],
)
@pytest.mark.parametrize("key", ["latent", "Hidden", "unobserved", "observed"])
@pytest.mark.parametrize(("yes", "no"), [("true", "false"), ("Yes", "No"), ("1", "0"), ("T", "F")])
def test_true_and_false_mean_the_same_in_every_format(read, template, key, yes, no):
    marks = [read(template.format(key, word)).nodes["u"].get("latent") for word in (yes, no)]
    assert marks == ([None, True] if key == "observed" else [True, None])


@pytest.mark.parametrize(
    ("directed", "marks", "expected"),
    [
        ('"false"', "", "a-b b-a"),
        ('"true"', "", "a>b"),
        ("1", 'directed "false"', "a-b b-a"),
        ("1", 'type "bidirected"', "a=b b=a"),
        ("1", 'graphics [ sourceArrow "standard" targetArrow "standard" ]', "a=b b=a"),
        ("1", 'graphics [ sourceArrow "standard" ]', "b>a"),
        ("1", 'graphics [ arrow "last" ]', "a>b"),
    ],
)
def test_directions_in_gml(read, directed, marks, expected):
    nodes = 'node [ id 0 label "a" ] node [ id 1 label "b" ]'
    text = f"graph [ directed {directed} {nodes} edge [ source 0 target 1 {marks} ] ]"
    assert kinds(read(text)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("from,to,type,directed\na,b,bidirected,FALSE", "a=b b=a"),
        ("from,to,relation\na,b,Bidirected", "a=b b=a"),
        ("from,to,bidirected\na,b,yes\nb,c,no", "a=b b=a b>c"),
        ("from,to,dir\na,b,back", "b>a"),
        ("from,relation,to,type\na,<-,b,directed", "b>a"),
    ],
)
def test_an_edge_list_gives_the_kind_that_all_its_columns_allow(read, text, expected):
    assert kinds(read(text)) == expected


@pytest.mark.parametrize("entry", ["1", "-0.8", "\N{MINUS SIGN}2"])
@pytest.mark.parametrize(
    ("corner", "rows_are", "expected"),
    [
        ("cause\\effect", None, "a>b"),
        ("From / To", None, "a>b"),
        ("source", "causes", "a>b"),
        ("", "causes", "a>b"),
        ("effect\\cause", None, "b>a"),
        ("to/from", None, "b>a"),
        ("Children", None, "b>a"),
        ("", "effects", "b>a"),
        ("columns are causes", "effects", "b>a"),
    ],
)
def test_the_corner_or_a_keyword_says_what_rows_are(read, entry, corner, rows_are, expected):
    assert kinds(read(f"{corner},a,b\na,0,{entry}\nb,0,0", rows_are=rows_are)) == expected


def test_rows_of_zeros_and_ones_are_causes_unless_told_otherwise(read):
    assert kinds(read("node,a,b,c\na,0,1.0,0\nb,0,0,1\nc,0,1,0")) == "a>b b-c c-b"
    with pytest.raises(ValueError, match="rows are causes, but rows_are='effects'"):
        read("from/to,a,b\na,0,1\nb,0,0", rows_are="effects")
    with pytest.raises(ValueError, match="rows_are must be"):
        read(",a,b\na,0,1\nb,0,0", rows_are="effect")


def test_saved_edge_probabilities_are_read_either_way_up(read):
    noise = dict.fromkeys("abc", 1.0)
    models = [LinearSEM({edge: 1.0, ("b", "c"): 1.0}, noise) for edge in [("a", "b"), ("b", "a")]]
    table = Candidates(models).edge_probabilities
    assert kinds(read(table.to_csv())) == kinds(read(table.T.to_csv())) == "a-b b-a b>c"
