title: A MONAI network beside the paper's
plugins: [monai_network.py]

# Small, so that it runs in about a minute. With --data, the suite runs the paper's protocol on your scans.
rehearsal:
  repeats: 2
  synthetic: {positive: 30, negative: 30}

arms:
  monai: {sampler: {name: roi, size: 48}, network: monai-classifier}
  vgg: {sampler: {name: roi, size: 48}}

tables:
  networks: {arms: [monai, vgg], reference: vgg}
