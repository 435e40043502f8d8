# A coordinator and three sites on one machine, with mutual TLS. docs/deployment.md has the commands.
name: collab-pac

x-hardened: &hardened
  image: collab-pac:0.5.0
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    keys: { condition: service_completed_successfully }

services:
  # In a real study each site makes its own key, and no one volume sees them all.
  keys:
    image: collab-pac:0.5.0
    user: "0"
    network_mode: none
    working_dir: /setup
    command: [sh, make-keys.sh, "10001"]
    volumes:
      - ./make-keys.sh:/setup/make-keys.sh:ro
      - authority:/setup/authority
      - hub-keys:/setup/hub
      - north-keys:/setup/north
      - south-keys:/setup/south
      - west-keys:/setup/west

  north:
    <<: *hardened
    restart: unless-stopped
    command: >-
      collab-node serve /table.csv --label outcome --share rows --max-released 2000
      --credentials /keys --state /state --listen 0.0.0.0:50051
    volumes: ["./tables/north.csv:/table.csv:ro", "north-keys:/keys:ro", "north-state:/state"]

  south:
    <<: *hardened
    restart: unless-stopped
    command: >-
      collab-node serve /table.csv --label outcome --share summaries
      --credentials /keys --state /state --connect hub:50050
    volumes: ["./tables/south.csv:/table.csv:ro", "south-keys:/keys:ro", "south-state:/state"]

  west:
    <<: *hardened
    restart: unless-stopped
    command: >-
      collab-node serve /table.csv --label outcome --share counts
      --credentials /keys --state /state --connect hub:50050
    volumes: ["./tables/west.csv:/table.csv:ro", "west-keys:/keys:ro", "west-state:/state"]

  hub:
    <<: *hardened
    working_dir: /
    command: collab-pac run --study /study.toml
    volumes: ["./study.toml:/study.toml:ro", "hub-keys:/keys:ro", "runs:/runs"]

volumes:
  authority:
  hub-keys:
  north-keys:
  south-keys:
  west-keys:
  north-state:
  south-state:
  west-state:
  runs:
