version: v2
lint:
  use:
    - STANDARD
  # The names of the packages and services are the kubelet's, and travel in every call's path.
  except:
    - PACKAGE_VERSION_SUFFIX
    - SERVICE_SUFFIX
