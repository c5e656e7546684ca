"""Joins tasks and methods: experiments, the runner, records, statistics and reports."""
