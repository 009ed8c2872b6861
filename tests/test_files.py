"""Graph files, clean and as people save them."""

import random

import networkx as nx
import pytest

from ppshap import read_graph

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
    "matrix": ",rain,wet grass,p44/42\nwet grass,0,0,1\nrain,0,1,-2\np44/42,0,0,0\n",
    "matrix from R": "rain,wet grass,p44/42\nrain,,TRUE,TRUE\nwet grass,,,TRUE\np44/42,,,\n",
}
TABLES = ["edges", "bnlearn", "no header", "matrix", "matrix from R"]


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (path := tmp_path / "graph.txt").write_bytes(text.encode(encoding))
        return read_graph(path)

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
