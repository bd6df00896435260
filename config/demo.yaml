# How the methods fare as the clients' classes grow more skewed, on the embedded digits.
# It downloads nothing, and takes about a minute on two cores.

results_dir: results/demo
clients_per_job: 5    # one job then trains a whole federation
run: [demo]
figures: {small_print: false}    # the page has captions

studies:
  demo:
    set:
      dataset: digits
      image_size: 16
      model: cnn
      clients: 5
      epochs: 10
      lr: 0.01
      nn: {epochs: 100, lr: 0.001}    # the hold-outs have only 140 samples
    vary:
      alpha: [0.05, 0.3, 100]
      seed: [90, 91]
    methods: [average, weighted_average, nn]
