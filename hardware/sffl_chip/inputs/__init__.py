"""From files and arrays to the bytes that a network takes. Training and deployment share this.

`format.py` says what a network takes. Pictures reach it through `pictures.py`. Recordings reach it
through `recordings.py`: `files.py` reads them, `sound.py` turns sound into events, and `events.py`
and `frames.py` count those in the network's frames. `content.py` finds where the content lies.
Of a recording in `chunks.py`, `tracks.py` keeps the recent past, and `framing.py` feeds a stream.

An argument `name` is always what a message calls the input, such as its file.
"""
