"""The Recorder and RunningAverage for other trainers. Each module imports its own library."""
