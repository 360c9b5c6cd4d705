"""From a publisher's or a user's files to the prepared store."""
