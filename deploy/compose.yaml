# START=https://example.com/ JOB=example docker compose -f deploy/compose.yaml up --build --scale worker=4
name: sitecrawler

services:
  redis:
    image: redis:7-alpine
    # No port is published: only the workers can reach it.
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    volumes:
      - redis:/data
    restart: unless-stopped
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 30

  worker:
    build: ..
    image: sitecrawler
    command:
      - crawl
      - site
      - -a
      - start=${START:-}
      - -a
      - job=${JOB:-crawl}
      - -a
      - mode=${MODE:-links}
      - -a
      - concurrency=${CONCURRENCY:-5}
      # The records are in Redis, for `jobs export`.
      - -O
      - /dev/null:jsonl
    environment:
      REDIS_URL: redis://redis
      SITECRAWLER_COOKIE: ${SITECRAWLER_COOKIE:-}
      SITECRAWLER_HEADER: ${SITECRAWLER_HEADER:-}
    depends_on:
      redis:
        condition: service_healthy
    # A worker exits 0 when the job is done, and then stays down.
    restart: on-failure:5

volumes:
  redis:
