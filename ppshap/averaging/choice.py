"""Explaining whatever stands for the models: one, a list, a population or a posterior."""

from collections.abc import Hashable
from functools import partial

from ppshap.averaging.believed import explain_believed, with_inference_error
from ppshap.averaging.drawn import explain_drawn
from ppshap.averaging.listed import explain_listed
from ppshap.belief.posterior import Posterior
from ppshap.belief.programs import ProgramPosterior
from ppshap.estimators.budget import Budget
from ppshap.models.candidates import Candidates, DrawnCandidates
from ppshap.models.model import Candidate
from ppshap.questions.question import Request
from ppshap.results.explanation import Explanation


def explain_all(request: Request, models: Candidate | Candidates, budget: Budget) -> Explanation:
    explain = partial(explain_listed, request)
    match models:
        case Posterior():
            return explain_believed(explain, models, budget)
        case ProgramPosterior():
            return with_inference_error(explain(models, budget).explanation, models)
        case DrawnCandidates():
            return explain_drawn(explain, models, request.only_causes_of, budget)
        case Candidates():
            return explain(models, budget).explanation
    unnamed: dict[Hashable, Candidate] = {None: models}
    return explain(Candidates(unnamed), budget).explanation
