"""The front of a report: the answers, a row for each of the papers' results, and the appendix."""
