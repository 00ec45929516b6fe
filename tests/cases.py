class Cases(dict):
    """A suite's planned cases by name. Any other is made from its name."""

    def __init__(self, suite):
        super().__init__({case.name: case for case in suite.plan.cases})
        self.suite = suite

    def __missing__(self, name):
        return self.suite.case(f"core[{name}]")
