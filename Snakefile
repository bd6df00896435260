include: "workflow/Snakefile"


workflow.default_target = "all"  # `include` does not pass it on
