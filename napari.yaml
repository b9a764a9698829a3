name: napari-retseg
display_name: Retinal vessels
visibility: public
categories: [Segmentation, Measurement, Annotation, IO]
contributions:
  commands:
    - id: napari-retseg.segment
      title: Segment retinal vessels
      python_name: napari_retseg.widgets.panels.segment:SegmentWidget
    - id: napari-retseg.level_set
      title: Evolve a Bayesian level set
      python_name: napari_retseg.widgets.panels.level_set:LevelSetWidget
    - id: napari-retseg.features
      title: Compute vessel features
      python_name: napari_retseg.widgets.panels.features:FeaturesWidget
    - id: napari-retseg.train
      title: Teach vessels with strokes
      python_name: napari_retseg.widgets.panels.train:TrainWidget
    - id: napari-retseg.postprocess
      title: Reconstruct a mask from a score
      python_name: napari_retseg.widgets.panels.postprocess:PostprocessWidget
    - id: napari-retseg.compare
      title: Compare a mask with a reference
      python_name: napari_retseg.widgets.panels.compare:CompareWidget
    - id: napari-retseg.measure
      title: Measure retinal vessels
      python_name: napari_retseg.widgets.panels.measure:MeasureWidget
    - id: napari-retseg.batch
      title: Segment a folder of photographs
      python_name: napari_retseg.widgets.panels.batch:BatchWidget
    - id: napari-retseg.review
      title: Review a study
      python_name: napari_retseg.widgets.panels.review:ReviewWidget
    - id: napari-retseg.change
      title: Measure the change between visits
      python_name: napari_retseg.widgets.panels.change:ChangeWidget
    - id: napari-retseg.read
      title: Open photographs and masks
      python_name: napari_retseg.widgets.contributions.reader:get_reader
    - id: napari-retseg.write
      title: Save masks
      python_name: napari_retseg.widgets.contributions.writer:write_labels
    - id: napari-retseg.sample
      title: Open the sample photograph
      python_name: napari_retseg.widgets.contributions.sample_data:load_sample
  widgets:
    - { command: napari-retseg.segment, display_name: Segment, tabify: true }
    - { command: napari-retseg.level_set, display_name: Level set, tabify: true }
    - { command: napari-retseg.features, display_name: Features, tabify: true }
    - { command: napari-retseg.train, display_name: Train, tabify: true }
    - { command: napari-retseg.postprocess, display_name: Postprocess, tabify: true }
    - { command: napari-retseg.compare, display_name: Compare, tabify: true }
    - { command: napari-retseg.measure, display_name: Measure, tabify: true }
    - { command: napari-retseg.batch, display_name: Batch, tabify: true }
    - { command: napari-retseg.review, display_name: Review, tabify: true }
    - { command: napari-retseg.change, display_name: Change, tabify: true }
  menus:
    napari/layers/segment:
      - command: napari-retseg.segment
      - command: napari-retseg.level_set
      - command: napari-retseg.batch
    napari/layers/classify:
      - command: napari-retseg.train
    napari/layers/filter:
      - command: napari-retseg.features
      - command: napari-retseg.postprocess
    napari/layers/measure:
      - command: napari-retseg.compare
      - command: napari-retseg.measure
      - command: napari-retseg.review
      - command: napari-retseg.change
  readers:
    - command: napari-retseg.read
      accepts_directories: true
      filename_patterns:
        ["*.jpg", "*.jpeg", "*.jpe", "*.jfif", "*.png", "*.tif", "*.tiff", "*.ppm", "*.pgm",
         "*.pbm", "*.pnm", "*.bmp", "*.gif", "*.webp", "*.jp2", "*.j2k", "*.dcm", "*.dicom",
         "*[0-9][0-9]"]  # clinics' files have no suffix, or a number for one
  writers:
    - command: napari-retseg.write
      display_name: Masks as PNG (a folder for a stack) or zarr
      layer_types: [labels]
      filename_extensions: [.png, .zarr]
  sample_data:
    - { command: napari-retseg.sample, key: retina, display_name: Retina }
