# Fails a pull request that makes the program run over 0.5% more instructions.
# Copy it to .github/workflows/, and edit the lines under `env` and the input's path.
name: Instructions
on: pull_request

permissions:
  contents: read
  pull-requests: write

env:
  # Where cyclemap comes from. Pin it, so that an upgrade is a change of its own.
  CYCLEMAP: --git URL --rev COMMIT
  # Rust
  BUILD: CARGO_PROFILE_RELEASE_DEBUG=line-tables-only CARGO_PROFILE_RELEASE_STRIP=false cargo build --release --locked
  RUN: target/release/app /tmp/input
  # C++
  # BUILD: cmake -B build -DCMAKE_BUILD_TYPE=RelWithDebInfo && cmake --build build --parallel 4
  # RUN: build/app /tmp/input

jobs:
  gate:
    runs-on: ubuntu-24.04
    steps:
      # This is the pull request merged into its base, so the base is its first parent.
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2
      - uses: actions/cache@v4
        id: cache
        with:
          path: ~/.cargo/bin/cyclemap
          key: cyclemap ${{ env.CYCLEMAP }}
      - if: steps.cache.outputs.cache-hit != 'true'
        run: cargo install --locked $CYCLEMAP

      - name: Count both sides
        run: |
          # Both get the same input. Name your own file here.
          cp tests/input /tmp/input
          count() {
            git checkout --quiet "$2"
            sh -c "$BUILD"
            setarch -R cyclemap count -o "$RUNNER_TEMP/$1.cyclemap" -- $RUN > /dev/null
          }
          merged=$(git rev-parse HEAD)
          count old "$merged^"
          count new "$merged"

      - name: Compare
        run: |
          cd "$RUNNER_TEMP"
          status=0
          cyclemap diff old.cyclemap new.cyclemap --metric instructions --fail-above 0.5 --format markdown > comment.md || status=$?
          cat comment.md >> "$GITHUB_STEP_SUMMARY"
          exit $status

      # A fork's token cannot write, so its pull requests have only the job's summary.
      - name: Comment
        if: ${{ !cancelled() && !github.event.pull_request.head.repo.fork }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
        run: |
          cd "$RUNNER_TEMP"
          test -s comment.md || exit 0
          gh pr comment "$NUMBER" --repo "$GITHUB_REPOSITORY" --body-file comment.md --edit-last --create-if-none
