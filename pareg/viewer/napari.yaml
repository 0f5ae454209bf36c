name: pareg
display_name: pareg
contributions:
  commands:
    - id: pareg.reader
      title: Open a pareg result
      python_name: pareg.viewer.reader:reader_for
    - id: pareg.panel
      title: Measure or register from what is drawn
      python_name: pareg.viewer.panel:Panel
  readers:
    - command: pareg.reader
      accepts_directories: true
      filename_patterns: ["*metrics.json"]
  widgets:
    - command: pareg.panel
      display_name: Measure and register
