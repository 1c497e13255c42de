"""Reading and writing files, on a local disk or in an object store. Nothing here knows about corpora or training.

- Paths: `location` has `Location`, through which every file is reached.
- Reading users' files: `archives` decompresses them, `text` decodes their lines, and `limits` bounds their size.
- Writing safely: `atomic` replaces a file in one step, `locking` admits one command to a folder at a time,
  `ownership` decides what raynmt may replace or delete, and `full_disk` names the path when a disk is full.
- Stored records: `records` converts dataclasses to and from JSON.
"""
