# Run several methods and log them to MLflow, as `pareg compare` does.
imports:
  - $import pareg.bundles.cases as cases
  - $import pareg.bundles.guard as guard
  - $import pareg.bundles.parts as parts
dataset_dir: .
stack: null
landmarks: null
methods: null  # a list; by default all but the paper's own
settings: {}  # by method
options: {}  # further keywords of pareg.compare, such as spacing or device
output_dir: compared
overwrite: false

initialize:
  - $guard.check()
run:
  - $guard.require(stack=@stack)
  - _target_: pareg.bundles.cases.compare
    inputs: ["@stack"]
    dataset_dir: "@dataset_dir"
    landmarks: "@landmarks"
    out: $str(@output_dir)
    methods: "@methods"
    settings: "@settings"
    options: "@options"
    overwrite: $parts.flag(@overwrite)
