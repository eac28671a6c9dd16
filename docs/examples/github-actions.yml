# Copy this to .github/workflows/, and set the variables WARDEN_REPOSITORY and WARDEN_REF. warden's ci.md explains it.
name: Guarded run

on: workflow_dispatch

permissions:
  contents: read

jobs:
  guarded:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      # With an empty name, the next step would fetch your own repository.
      - name: Check the variables
        env:
          WARDEN_REPOSITORY: ${{ vars.WARDEN_REPOSITORY }}
          WARDEN_REF: ${{ vars.WARDEN_REF }}
        run: |
          : "${WARDEN_REPOSITORY:?set this variable to OWNER/NAME}" "${WARDEN_REF:?set this variable to a commit}"

      - name: Fetch warden
        uses: actions/checkout@v4
        with:
          repository: ${{ vars.WARDEN_REPOSITORY }}
          ref: ${{ vars.WARDEN_REF }}
          path: warden
          persist-credentials: false

      - name: Install warden
        run: |
          package=$(warden/packaging/deb.sh --output "$RUNNER_TEMP")
          sudo apt-get install --yes --no-install-recommends "$package"

      - name: Fetch the project
        uses: actions/checkout@v4
        with:
          path: project
          persist-credentials: false

      - name: Run under the guard
        working-directory: project
        run: warden run --non-interactive --max-time 30m -- make test

      - name: Show what it did
        if: ${{ !cancelled() }}
        working-directory: project
        run: warden review --all
