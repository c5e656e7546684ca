"""The scores that a trainer logged, and which way each is better."""

import re

from .names import scores_in
from .series import Series
from .sources import Source
from .trainers.base import number

LOWER = r"loss|ppl|perplexity|wer|cer|per|ter|der|err|error|errorrate|mse|mae|rmse|fid|nll|bpb"
HIGHER = (
    r"acc|accuracy|top|bleu|sacrebleu|chrf|meteor|rouge\w*|f|map|ap|auc|auroc|m?iou|dice|psnr|ssim"
    r"|precision|recall|reward|return|fitness|exact|match|pearson|spearman|matthews|ndcg|mrr"
)
VALIDATION = re.compile(r"(?<![a-z])(eval|val|valid|validation|dev)(?![a-z])", re.IGNORECASE)


def is_higher_better(name: str) -> bool | None:
    """The direction that the words in a metric's name imply, or None if they imply none."""
    words = re.findall("[a-z]+", name.lower())
    is_lower, is_higher = (any(re.fullmatch(way, w) for w in words) for way in (LOWER, HIGHER))
    if "loss" in words:  # as in dice_loss
        return False
    return is_higher if is_lower != is_higher else None


def logged_scores(series: Series, index: int) -> dict[str, float]:
    """A checkpoint's scores: those in its name, and before them those that its trainer stored."""
    source = series.sources[index]
    stored = {name: number(value) for name, value in source.facts.scores.items()}
    return scores_in(source.label.name) | {k: v for k, v in stored.items() if v is not None}


def logged_best(series: Series) -> Source | None:
    """The checkpoint that its trainer kept as the best, or else the best by a validation score."""
    kept = [baseline.source for baseline in series.baselines if baseline.role == "trainer-best"]
    if kept:
        return kept[0]
    for name in logged_scores(series, -1):
        if VALIDATION.search(name) and is_higher_better(name) is not None:
            (index,) = best_logged(series, 1, name, None)
            return series.sources[index]
    return None


def best_logged(
    series: Series, count: int, metric: str, higher_is_better: bool | None
) -> dict[int, float]:
    """The scores of the `count` best checkpoints, by their positions. Ties go to the newer."""
    logged = [logged_scores(series, index) for index in range(len(series))]
    values = {index: scores[metric] for index, scores in enumerate(logged) if metric in scores}
    if not values:
        names = sorted({str(name) for scores in logged for name in scores})
        known = f"they have {', '.join(names)}" if names else "they have no scores at all"
        raise ValueError(f"no checkpoint has a logged {metric}; {known}")
    if not 1 <= count <= len(values):
        raise ValueError(f"can't take the best {count}: {len(values)} checkpoints have a {metric}")
    if higher_is_better is None:
        stored = series.sources[max(values)].facts.higher_is_better
        higher_is_better = stored.get(metric, is_higher_better(metric))
    if higher_is_better is None:
        raise ValueError(
            f"is a higher {metric} better? Pass --higher-is-better or --lower-is-better, and "
            "measure with nothing but a loss, since a score would take that direction for its own"
        )
    sign = 1 if higher_is_better else -1
    best = sorted(values, key=lambda index: (sign * values[index], index))[-count:]
    return {index: values[index] for index in sorted(best)}
