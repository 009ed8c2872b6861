"""Markov blankets of every node of ECOLI70: their values, and finding them from data."""

import time

import networkx as nx

import ppshap
from models import paper
from models.networks import gaussian_network, linear_rows


def score(name, model, data):
    """Print how blankets found from ``data`` compare with the true ones."""
    start, found, true = time.perf_counter(), set(), set()
    for target in model.nodes:
        blanket = ppshap.markov_blanket(data, target)
        adjacent = set(nx.all_neighbors(model.graph, target))
        found |= {(target, n, n in blanket.adjacent) for n in blanket.adjacent | blanket.spouses}
        true |= {(target, n, n in adjacent) for n in nx.moral_graph(model.graph)[target]}
    members = len({entry[:2] for entry in found} & {entry[:2] for entry in true})
    print(
        f"{name}, {len(data):,} rows: {members} of {len(true)} members found, "
        f"{len(found) - members} false, {len(found & true)} in the right role; "
        f"{time.perf_counter() - start:.1f} s for all {len(model.nodes)} targets"
    )


def main():
    model, rows = gaussian_network("ecoli70", 1000)
    options = {"payoff": "observational", "orderings": "markov_blanket"}
    start = time.perf_counter()
    results = [ppshap.explain(model, rows, target=target, **options) for target in model.nodes]
    seconds = time.perf_counter() - start
    exact = sum(not e.stderr.any() for e in results)
    print(f"Values for 46 targets by 1,000 rows: {seconds:.1f} s, {exact} of them exact")
    for seed in range(3):
        score("Appendix C", paper.BLANKET, linear_rows(paper.BLANKET, 10_000, seed))
        score("ECOLI70", model, linear_rows(model, 10_000, seed))


if __name__ == "__main__":
    main()
