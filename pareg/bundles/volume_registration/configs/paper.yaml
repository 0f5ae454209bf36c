# On top of inference.yaml: MUVINN-reg as published (De Santi 2024). It takes hours on a CPU.
method: muvinn-paper
# Settings; null is the paper's value.
sigmas: null  # Frangi's scales in voxels, one for each level
steps: null
patches: null
jacobian_weight: null
stock::sigmas: "@sigmas"
stock::steps: "@steps"
stock::patches: "@patches"
stock::jacobian_weight: "@jacobian_weight"

features:  # Frangi's filter and the intensity modulation at one scale, in place of `preprocessing`
  _target_: pareg.pipelines.pairs.methods.muvinn_paper.PaperVesselness  # takes `gamma` and `floor`
  _mode_: callable
schedule::features: "@features"
