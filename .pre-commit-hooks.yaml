- id: review-verify
  name: review verify
  description: Refuses to push a branch that has no live pass.
  entry: sh -c 'exec review verify --own --at "${PRE_COMMIT_TO_REF:-HEAD}"'
  language: rust
  stages: [pre-push]
  pass_filenames: false
  always_run: true
