name: savecheck
description: Runs your save code under injected filesystem faults, and fails the job if a required guarantee breaks.

inputs:
  args:
    description: The arguments of `savecheck run`, such as `workload.py --faults enospc,kill`. Quotes group words; nothing is expanded.
    required: true
  baseline:
    description: An earlier report.json. Only what it has not broken fails the job.
    default: ""
  out:
    description: The folder for the reports and the findings.
    default: savecheck-out
  artifact:
    description: The name under which that folder is uploaded. Empty uploads nothing.
    default: savecheck

outputs:
  status:
    description: The exit status. 0 is a pass, 1 a broken guarantee, 2 a bad call or workload, 3 no verdict.
    value: ${{ steps.judge.outputs.status }}

runs:
  using: composite
  steps:
    - name: Install savecheck, unless it is on PATH
      shell: bash
      run: |
        if ! command -v savecheck > /dev/null; then
          cargo install --locked --path "$GITHUB_ACTION_PATH" --root "$RUNNER_TEMP/savecheck"
          echo "$RUNNER_TEMP/savecheck/bin" >> "$GITHUB_PATH"
        fi

    - name: Run savecheck
      id: judge
      shell: bash
      env:
        ARGS: ${{ inputs.args }}
        BASELINE: ${{ inputs.baseline }}
        OUT: ${{ inputs.out }}
      run: |
        # xargs splits at quotes as a shell does, but runs and expands nothing.
        words=$(mktemp -p "$RUNNER_TEMP")
        xargs -r printf '%s\0' <<< "$ARGS" > "$words"
        mapfile -d '' args < "$words"
        status=0
        savecheck run "--out=$OUT" ${BASELINE:+"--baseline=$BASELINE"} "${args[@]}" || status=$?
        echo "status=$status" >> "$GITHUB_OUTPUT"
        # A call that is refused writes nothing, and an earlier summary is not this run's.
        if [ "$OUT/summary.md" -nt "$words" ]; then
          cat -- "$OUT/summary.md" >> "$GITHUB_STEP_SUMMARY"
        fi
        exit "$status"

    - name: Upload the reports
      if: ${{ !cancelled() && inputs.artifact != '' }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ inputs.out }}
        if-no-files-found: ignore
