"""Tables, figures and verdicts, as pure functions of the records."""
