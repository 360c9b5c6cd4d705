"""One trainer for any torch module, and the learner that joins it to preprocessing and storage."""
