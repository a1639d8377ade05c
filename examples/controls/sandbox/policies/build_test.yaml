scenarios:
  - name: the build is allowed, whatever it goes on to do
    steps:
      - {call: build, expect: allow}
