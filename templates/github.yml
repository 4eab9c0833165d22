# Sets the commit status `review`. Make that status required, and not this job: a skipped job passes.
name: review

on:
  pull_request:
    types: [opened, synchronize, reopened, edited, ready_for_review, closed]
  issue_comment:
    types: [created]
  merge_group:

permissions:
  contents: write # for the refs that carry ledgers and certificates
  pull-requests: write
  statuses: write

jobs:
  certify:
    if: >-
      github.event_name == 'merge_group'
      || (github.event_name == 'pull_request' && !github.event.pull_request.draft
          && (github.event.action != 'closed' || github.event.pull_request.merged))
      || (github.event.issue.pull_request && !github.event.issue.draft
          && startsWith(github.event.comment.body, '/review'))
    concurrency:
      group: review-${{ github.event.pull_request.number || github.event.issue.number || github.ref }}
      cancel-in-progress: ${{ github.event_name != 'issue_comment' }}
    runs-on: ubuntu-latest
    timeout-minutes: [[ job.timeout_minutes ]] # `max_time`, plus installation and publishing
    steps:
      # The pull request's own commits are fetched by `review`, into a workspace of its own.
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.event.repository.default_branch }}
          persist-credentials: false
{%- for (action, inputs) in setup_actions %}
      - uses: [[ action ]]
        with: { [[ inputs ]] }
{%- endfor %}
{%- if !job.install_commands.is_empty() %}
      - name: Install the agents and the tools of the checks
        run: |
{%- for command in job.install_commands %}
          [[ command ]]
{%- endfor %}
{%- endif %}
      - uses: actions/checkout@v7
        with:
          repository: ${{ vars.REVIEW_REPOSITORY || 'set/REVIEW_REPOSITORY' }}
          ref: ${{ vars.REVIEW_REF }}
          token: ${{ secrets.REVIEW_REPOSITORY_TOKEN || github.token }}
          path: .review-action
          persist-credentials: false
      - uses: ./.review-action
        with:
          archive-url: ${{ vars.REVIEW_ARCHIVE_URL }}
          archive-sha256: ${{ vars.REVIEW_ARCHIVE_SHA256 }}
          signing-key: ${{ secrets.REVIEW_SIGNING_KEY }}
          signers: .review-signers
          anthropic-api-key: ${{ secrets.ANTHROPIC_API_KEY }}
          openai-api-key: ${{ secrets.OPENAI_API_KEY }}
          gemini-api-key: ${{ secrets.GEMINI_API_KEY }}
{%- if !other_secrets.is_empty() %}
        env:
{%- for name in other_secrets %}
          [[ name ]]: ${{ secrets.[[ name ]] }}
{%- endfor %}
{%- endif %}

