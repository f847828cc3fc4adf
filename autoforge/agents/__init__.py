"""Models that write kernels.

    notebook + evidence ──► director ──► prompts ──► switchboard ──► back end
        ▲                                                               │
        └── appraisal ◄── harness and tuner ◄── replies ◄── journal ◄───┘

All that they know is a fold over the journal and the archive, so a run takes up whatever the last one left.
"""
