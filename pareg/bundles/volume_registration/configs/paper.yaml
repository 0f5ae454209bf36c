# On top of inference.yaml: MUVINN-reg as published (De Santi 2024). It takes hours on a CPU.
method: muvinn-paper
sigmas: [12, 9, 5, 3, 2]  # Frangi's scales in voxels, one for each level
steps: 4000
patches: 200
jacobian_weight: 0.95

network_def:
  _target_: pareg.networks.siren.Siren
  spatial_dims: "@spatial_dims"
  width: 300
  depth: 6
  omega: 30
  seed: "@seed"
loss:
  _target_: pareg.core.similarity.PatchNCCLoss
optimizer:
  _target_: pareg.pipelines.pairs.adam.Adam
  learning_rate: 0.00005
  decay: 0.95
features:  # what is compared at one scale
  _target_: pareg.pipelines.pairs.methods.muvinn_paper.PaperVesselness
  _mode_: callable
  gamma: 0.1
  floor: 0.2
schedule: $[muvinn_paper.paper_level(@features(sigma), sigma, @steps, @patches, @jacobian_weight) for sigma in @sigmas]
solver::parts_for: muvinn-paper
