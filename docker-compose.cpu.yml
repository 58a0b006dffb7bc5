# For a host without a GPU: docker compose -f docker-compose.yml -f docker-compose.cpu.yml up
services:
  api:
    environment: &on-cpu
      SHOWONCE_MODEL: ${SHOWONCE_MODEL:-small}
      SHOWONCE_DEVICE: cpu
    deploy: !reset null

  worker:
    environment: *on-cpu
    deploy: !reset null
