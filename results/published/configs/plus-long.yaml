# forest-plus for ten minutes, on large tables with little noise that it was developed on
datasets: [large-covertype, large-beijing_pm25, large-sgemm]
device: cpu
threads: 2
limits: {time: 10m}
models: [forest-plus]
