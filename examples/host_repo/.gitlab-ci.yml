.conformance:
  image: python:3.12
  cache:
    key: $CI_JOB_NAME_SLUG
    paths: [.pytest_cache/d/attn-conformance]
  artifacts:
    when: always
    paths: [report.html]
    reports:
      junit: junit.xml

cpu:
  extends: .conformance
  script:
    - pip install -r requirements-test.txt
    - pytest -n auto --junitxml=junit.xml --attn-report=report.html

gpu:
  extends: .conformance
  tags: [gpu]  # The tag of your GPU runners.
  script:
    - pip install -r requirements-test.txt "jax[cuda13]"
    - pytest -n 4 --attn-require=device --junitxml=junit.xml --attn-report=report.html
