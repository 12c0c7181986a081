name: savecheck
description: Runs your save code under injected filesystem faults, and fails the job if a required guarantee breaks.

inputs:
  args:
    description: The arguments of `savecheck run`, such as `workload.py --faults enospc,kill`; or `job` and those of `savecheck job`. Quotes group words; nothing is expanded.
    required: true
  release:
    description: The URL under which a release's files are. Empty builds savecheck with cargo.
    default: ""
  baseline:
    description: A file from `savecheck baseline`, or an earlier report.json. Only what it lacks fails the job.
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
      env:
        RELEASE: ${{ inputs.release }}
      run: |
        if command -v savecheck > /dev/null; then exit; fi
        root=$RUNNER_TEMP/savecheck
        if [ -n "$RELEASE" ]; then
          archive=savecheck-$(uname -m)-linux.tar.gz
          mkdir -p "$root/bin"
          for file in SHA256SUMS "$archive"; do
            curl --fail --silent --show-error --location --output "$root/$file" --url "${RELEASE%/}/$file"
          done
          (cd "$root" && grep -F " $archive" SHA256SUMS | sha256sum --check --strict)
          tar -xzf "$root/$archive" -C "$root/bin" savecheck
        else
          cargo install --locked --path "$GITHUB_ACTION_PATH" --root "$root"
        fi
        echo "$root/bin" >> "$GITHUB_PATH"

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
        command=run
        if [ "${args[0]-}" = job ]; then
          command=job
          args=("${args[@]:1}")
        fi
        savecheck "$command" "--out=$OUT" ${BASELINE:+"--baseline=$BASELINE"} "${args[@]}" || status=$?
        echo "status=$status" >> "$GITHUB_OUTPUT"
        # A call that is refused writes nothing, and an earlier summary is not this run's.
        if [ "$OUT/summary.md" -nt "$words" ]; then
          cat -- "$OUT/summary.md" >> "$GITHUB_STEP_SUMMARY"
        fi
        exit "$status"

    - name: Upload the reports
      if: ${{ !cancelled() && inputs.artifact != '' }}
      uses: actions/upload-artifact@v6
      with:
        name: ${{ inputs.artifact }}
        # The folder's name may start with a dot. Naming the files keeps other hidden ones out.
        include-hidden-files: true
        path: |
          ${{ inputs.out }}/report.json
          ${{ inputs.out }}/report.html
          ${{ inputs.out }}/junit.xml
          ${{ inputs.out }}/summary.md
          ${{ inputs.out }}/findings
        if-no-files-found: ignore
