"""Joins tasks and methods: experiments, the runner, records, statistics and reports."""

from ..methods.core import moved as moved  # it keeps the earlier module paths importing
