"""FuseFL (Tang et al., 2024)."""

TARGETS = {
    "fusefl_fig2": ["fusefl_probes"],
    "fusefl_fig_spurious": ["fusefl_spurious"],
    "fusefl_fig_bytes": ["fusefl_costs"],
    "fusefl_table2": ["fusefl_datasets"],
    "fusefl_table3": ["fusefl_depths"],
    "fusefl_table_ablation": ["fusefl_ablation"],
    "fusefl_table_costs": ["fusefl_costs"],
}
