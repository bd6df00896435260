usage:
  mandatory-flags:
    desc: With no further config file, the workflow plans both papers at full size.
    flags: --configfile config/demo.yaml
  software-stack-deployment:
    conda: true
  report: true
