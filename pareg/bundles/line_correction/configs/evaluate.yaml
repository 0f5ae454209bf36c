# On top of inference.yaml: also score the result against landmarks, and log every figure to MLflow.
landmarks: null  # frame,fixed_x,fixed_y,moving_x,moving_y in pixels; without them, all figures but TRE
output_dir: evaluated
track: true
dataset::data: $parts.cases(@dataset_dir, @output_dir, stack=@stack, also=@also, landmarks=@landmarks)
