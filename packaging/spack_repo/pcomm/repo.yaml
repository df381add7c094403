repo:
  namespace: pcomm
  api: v2.0
