# Certifies each merge request. It gates once "Pipelines must succeed" is on.
{%- if adds_workflow_rules %}

# Only a merge request's pipeline gates it, so these rules run the project's own jobs there too.
workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH && $CI_OPEN_MERGE_REQUESTS && $CI_COMMIT_REF_PROTECTED != "true"
      when: never
    - when: always
{%- endif %}

# Without a release archive, `review` is built once for each REVIEW_REF.
review-build:
  image: rust:[[ env!("CARGO_PKG_RUST_VERSION") ]]-bookworm
  stage: [[ stage ]]
  needs: []
  inherit:
    default: [tags]
  interruptible: true
  rules:
    - if: $REVIEW_ARCHIVE_URL
      when: never
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  cache:
    key: review-$REVIEW_REF
    paths: [.review-build]
  script:
    - |
      : "${REVIEW_SOURCE:?set REVIEW_ARCHIVE_URL, or REVIEW_SOURCE and REVIEW_REF, as unprotected variables}"
      if [ -n "$(git ls-files .review-build)" ]; then echo 'The branch must not contain .review-build' >&2; exit 1; fi
      # Outside the checkout, the project's toolchain file and Cargo settings do not apply.
      if [ ! -x .review-build/bin/review ]; then
        (cd / && cargo install --locked --git "$REVIEW_SOURCE" --rev "$REVIEW_REF" --root "$CI_PROJECT_DIR/.review-build" review-converge)
      fi
  artifacts:
    paths: [.review-build]

review:
  image: [[ image ]]
  stage: [[ stage ]]
  needs:
    - job: review-build
      optional: true
  inherit:
    default: [tags]
  interruptible: true
  timeout: [[ job.timeout_minutes ]] minutes # `max_time`, plus installation and publishing
  variables:
    GIT_DEPTH: "0"
  rules:
    - if: $CI_PIPELINE_SOURCE != "merge_request_event"
      when: never
    # A draft's job waits for a click. Left out, it would let the pipeline pass unreviewed.
    - if: $CI_MERGE_REQUEST_DRAFT == "true"
      when: manual
      allow_failure: false
    - when: on_success
  allow_failure:
    exit_codes: 6 # an administrator's override
  script:
    - |
      install_directory=$(mktemp -d)
      if [ -n "$REVIEW_ARCHIVE_URL" ]; then
        : "${REVIEW_ARCHIVE_SHA256:?REVIEW_ARCHIVE_URL needs this variable, which the release lists in SHA256SUMS}"
        archive=$install_directory/archive.tar.gz
        curl --fail --silent --show-error --location --retry 3 --max-time 300 --output "$archive" --url "$REVIEW_ARCHIVE_URL"
        echo "$REVIEW_ARCHIVE_SHA256  $archive" | sha256sum --check -
        tar -xzf "$archive" --strip-components 1 -C "$install_directory"
      else
        mv .review-build/bin/review "$install_directory"
      fi
    # Installers run beside the secrets, so they read the base's files. `review` fetches the head itself.
    - git checkout --quiet --detach "$CI_MERGE_REQUEST_DIFF_BASE_SHA"
{%- if !install_commands.is_empty() %}
    - |
{%- for command in install_commands %}
      [[ command ]]
{%- endfor %}
{%- endif %}
    # The clone's own address holds the job's token, where a check could read it.
    - if [ -n "$GITLAB_TOKEN" ]; then git remote set-url origin "$CI_MERGE_REQUEST_PROJECT_URL.git"; fi
    - '"$install_directory/review" certify --publish --sign --signers .review-signers --code-quality gl-code-quality-report.json'
  artifacts:
    when: always
    reports:
      codequality: gl-code-quality-report.json

