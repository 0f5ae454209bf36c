# On top of inference.yaml: also write the figures of a lone case to CSV files. Give --landmarks for TRE.
output_dir: evaluated
handlers::0::_disabled_: false
