name: review
description: Certify a pull request with an independent model, and set the commit status `review`.

inputs:
  archive-url:
    description: The URL of a release archive for the runner. Without it, `review` is built and cached.
  archive-sha256:
    description: The SHA-256 digest of that archive.
  signing-key:
    description: The SSH private key that signs certificates and ledgers.
  signers:
    description: The file of trusted keys. By default, `signers` in review.toml.
  advisory:
    description: If `true`, comment without gating.
    default: "false"
  token:
    description: Needs write access to contents, pull requests and statuses.
    default: ${{ github.token }}
  anthropic-api-key:
    description: The key for the agent `anthropic`.
  openai-api-key:
    description: The key for the agent `openai`.
  gemini-api-key:
    description: The key for the agent `google`.

runs:
  using: composite
  steps:
    - name: Download review
      if: inputs.archive-url != ''
      shell: bash
      env:
        ARCHIVE_URL: ${{ inputs.archive-url }}
        ARCHIVE_SHA256: ${{ inputs.archive-sha256 }}
      run: |
        : "${ARCHIVE_SHA256:?archive-url needs archive-sha256, which the release lists in SHA256SUMS}"
        mkdir -p "$RUNNER_TEMP/review/bin" && cd "$RUNNER_TEMP/review"
        curl --fail --silent --show-error --location --retry 3 --max-time 300 --output archive.tar.gz --url "$ARCHIVE_URL"
        echo "$ARCHIVE_SHA256  archive.tar.gz" | sha256sum --check -
        tar -xzf archive.tar.gz --strip-components 1 -C bin
    # Outside the workspace, the project's toolchain file and Cargo settings do not apply.
    - name: Copy the source of review
      id: source
      if: inputs.archive-url == ''
      shell: bash
      run: |
        cp -R "$GITHUB_ACTION_PATH/." "$RUNNER_TEMP/review-source" && cd "$RUNNER_TEMP/review-source"
        digest=$(find . -type f -not -path './.git/*' -exec sha256sum {} + | sort | sha256sum)
        echo "cache-key=review-${ImageOS:-$RUNNER_OS}-$RUNNER_ARCH-${digest%% *}" >>"$GITHUB_OUTPUT"
    - uses: actions/cache/restore@v6
      id: cache
      if: inputs.archive-url == ''
      with:
        path: ${{ runner.temp }}/review
        key: ${{ steps.source.outputs.cache-key }}
    - name: Build review
      if: inputs.archive-url == '' && steps.cache.outputs.cache-hit != 'true'
      shell: bash
      run: |
        cd "$RUNNER_TEMP/review-source"
        toolchain=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
        rustup toolchain install "$toolchain" --profile minimal --no-self-update
        rustup run "$toolchain" cargo install --locked --path . --root "$RUNNER_TEMP/review"
    # The binary is saved before any check runs, and whatever the verdict is.
    - uses: actions/cache/save@v6
      if: inputs.archive-url == '' && steps.cache.outputs.cache-hit != 'true'
      with:
        path: ${{ runner.temp }}/review
        key: ${{ steps.source.outputs.cache-key }}
    - name: Certify
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.token }}
        REVIEW_SIGNING_KEY: ${{ inputs.signing-key }}
        ANTHROPIC_API_KEY: ${{ inputs.anthropic-api-key }}
        OPENAI_API_KEY: ${{ inputs.openai-api-key }}
        GEMINI_API_KEY: ${{ inputs.gemini-api-key }}
        SIGNERS: ${{ inputs.signers }}
        ADVISORY: ${{ inputs.advisory }}
      # `exec` leaves no shell whose environment a check could read.
      run: |
        flags=(--publish)
        if [ "$ADVISORY" = true ]; then flags=(--advisory); fi
        if [ -n "$REVIEW_SIGNING_KEY" ]; then flags+=(--sign); fi
        if [ -n "$SIGNERS" ]; then flags+=(--signers "$SIGNERS"); fi
        exec "$RUNNER_TEMP/review/bin/review" certify "${flags[@]}"
