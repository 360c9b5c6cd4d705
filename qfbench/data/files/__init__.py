"""From the bytes of a publisher's file to rows, as a stream: nothing is unpacked to disk."""
