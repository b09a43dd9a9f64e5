"""The packed form of a batch: live frames only, with reductions by body and by clip."""
