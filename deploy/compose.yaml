# One collector, three replicas of the service on its stream, and one address for robots.
# SITE names a folder with site.toml, keys/ and models/live.model; see docs/deployment.md.
name: beamtrack

x-locked: &locked
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  mem_limit: 1g

x-beamtrack: &beamtrack
  <<: *locked
  build: { context: .., dockerfile: deploy/Dockerfile }
  # The owner of the SITE folder.
  user: ${SITE_OWNER:-1000:1000}

services:
  collector:
    <<: *beamtrack
    command: collect /site/site.toml -o /site/live.beam --stream tcp://0.0.0.0:5556 --keys /site/keys
    volumes: ["${SITE:?name the site's folder}:/site"]

  service:
    <<: *beamtrack
    command: >-
      serve /models/live.model --host 0.0.0.0 --port 8000
      --stream tcp://collector:5556 --keys /keys --origin live
    # Folders, not files: a model that is replaced must be seen to change.
    volumes: ["${SITE}/models:/models:ro", "${SITE}/keys:/keys:ro", "compiled:/cache"]
    deploy: { replicas: 3 }
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 10s
      # The first start after a build compiles the tracker, in all replicas at once.
      start_period: 5m

  gateway:
    <<: *locked
    image: nginx:1.28-alpine
    user: nginx
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro"]
    ports: ["${LISTEN:-127.0.0.1}:8000:8080"]
    depends_on: [service]

volumes:
  compiled:
