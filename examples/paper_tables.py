"""The tables of Biparva and Materassi (2024), and the values behind their Figure 6.

Run from the repository's root: ``python -m examples.paper_tables``. Every number is exact, from
the paper's equations. docs/paper.md says where they differ from the printed ones.
"""

from itertools import combinations

import numpy as np
import pandas as pd

from models import paper
from ppshap import Candidates, ChainGraph, consistent_orderings, explain, fit


def show(title, table):
    print(f"{title}\n{(table.round(4) + 0.0).to_string(na_rep='-')}\n")


def three_methods(system, graphs, components, rows, target):
    """Return the asymmetric, causal and Ancestor explanations. The first two need an order."""
    found = {}
    if components:
        orderings = consistent_orderings(graphs)
        found["asymmetric"] = explain(
            system, rows, target=target, payoff="observational", orderings=orderings
        )
        found["causal"] = explain(chain_model(system, components), rows, target=target)
    return found | {"ancestor": explain(Candidates(graphs), rows, target=target)}


def chain_model(system, components):
    return fit(ChainGraph(components, confounded=False), covariance=paper.covariance(system))


def worth(model, row, target):
    """Return the payoff of holding all of ``row``, over that of holding nothing."""
    return explain(model, row, target=target).values.sum()


def formula(coefficients):
    """Write out a linear function, from its coefficients by name."""
    terms = [f"{c:+.4f} {name.lower()}" for name, c in coefficients.items() if abs(c) > 1e-9]
    return " ".join(terms).removeprefix("+")


chains = paper.candidates(paper.CHAIN, paper.CHAIN_GRAPHS)
knowledge = {"A": [["X1"], ["X2"], ["X3"]], "AB": [["X1", "X2"], ["X3"]], "ABC": None}
lines = {}
for known, components in knowledge.items():
    graphs = [chains[name] for name in known]
    found = three_methods(paper.CHAIN, graphs, components, paper.CHAIN_ROW, "X3")
    line = pd.concat({method: e.to_frame().iloc[0] for method, e in found.items()})
    line["intervenability", ""] = found["ancestor"].intervenability[0]
    lines[", ".join(known)] = line
table_1 = pd.DataFrame(lines.values(), list(lines)).rename_axis(columns=[None, None])
show("Table 1. A is X1 -> X2 -> X3, B is X1 <- X2 -> X3, and C is X1 <- X2 <- X3", table_1)

# The diamond's results are linear in the row, so unit rows give their coefficients.
features = ["X1", "X2", "X3"]
units, components = pd.DataFrame(np.eye(3), features, features), [features, ["X4"]]
diamonds = paper.candidates(paper.DIAMOND, paper.DIAMOND_GRAPHS)
stories = diamonds | {"chain graph": chain_model(paper.DIAMOND, components)}
coalitions = [list(held) for size in (1, 2) for held in combinations(features, size)]
table_2 = pd.DataFrame(
    {
        name: {
            f"v({', '.join(held).lower()})": formula(
                {one: worth(model, units.loc[one, held], "X4") for one in held}
            )
            for held in coalitions
        }
        for name, model in stories.items()
    }
)
print(f"Table 2. The diamond's payoffs\n{table_2.to_string()}\n")

found = three_methods(paper.DIAMOND, list(diamonds.values()), components, units, "X4")
table_3 = pd.DataFrame({method: e.to_frame().apply(formula) for method, e in found.items()})
print(f"Table 3. The diamond's values\n{table_3.rename_axis(None).to_string()}\n")

row, stories = paper.UNMEASURED_ROW, paper.candidates(paper.UNMEASURED, paper.UNMEASURED_GRAPHS)
table_4 = pd.DataFrame(
    {
        f"do({', '.join(held).lower()})": {
            name: worth(model, {one: row[one] for one in held}, "X3")
            for name, model in stories.items()
        }
        for held in (["X1"], ["X2"], ["X1", "X2"])
    }
)
show("Table 4. Payoffs, with U unmeasured", table_4)

stories |= {"average": Candidates(stories)}
found = {name: explain(model, row, target="X3") for name, model in stories.items()}
lines = {name: [*e.values[0], e.intervenability[0]] for name, e in found.items()}
table_5 = pd.DataFrame(lines, [*row, "intervenability"]).T
show("Table 5. Values, with U unmeasured", table_5)

figure_6 = pd.DataFrame(
    {
        orderings: explain(
            paper.BLANKET,
            paper.BLANKET_ROW,
            target="X9",
            payoff="observational",
            orderings=orderings,
        ).values[0]
        for orderings in ("uniform", "sparsest", "markov_blanket")
    },
    list(paper.BLANKET_ROW),
).T
show("Figure 6. Appendix C's values for X9", figure_6)
